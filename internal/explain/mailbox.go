package explain

import (
	"net/mail"
	"regexp"
	"strings"
	"unicode"
)

// mailbox is a person or a list. Neither field can hold a line break.
type mailbox struct{ name, address string }

// mailboxPattern is laxer than net/mail about names, which MAINTAINERS does not always quote.
var mailboxPattern = regexp.MustCompile(`^(?:([^<]*)<)?([\w.+=%'-]+@[A-Za-z0-9.-]+)(?:[>\s,]|$)`)

func parseMailbox(text string) (mailbox, bool) {
	m := mailboxPattern.FindStringSubmatch(text)
	if m == nil || len(m[0]) > maxHeaderText {
		return mailbox{}, false
	}
	if _, err := mail.ParseAddress(m[2]); err != nil {
		return mailbox{}, false
	}
	return mailbox{headerText(strings.NewReplacer(`"`, "", `\`, "").Replace(m[1])), m[2]}, true
}

// String is for people to read and paste, and so is not encoded.
func (m mailbox) String() string {
	switch {
	case m.name == "":
		return m.address
	case strings.ContainsAny(m.name, "()<>[]:;@,."):
		return `"` + m.name + `" <` + m.address + ">"
	}
	return m.name + " <" + m.address + ">"
}

func (m mailbox) encoded() string {
	if m.name == "" {
		return m.address
	}
	return (&mail.Address{Name: m.name, Address: m.address}).String()
}

// maxHeaderText keeps a header's line under the limit of 998 bytes, though encoding triples it.
const maxHeaderText = 240

// headerText makes one line of text, with nothing that a mail reader would decode to more.
func headerText(text string) string {
	words := strings.FieldsFunc(strings.ToValidUTF8(text, "?"), func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) })
	return strings.ReplaceAll(strings.Join(words, " "), "=?", "= ?")
}
