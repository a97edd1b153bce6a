package kernel

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"mime"
	"mime/multipart"
	"mime/quotedprintable"
	"net/mail"
	"net/textproto"
	"regexp"
	"strings"
)

const maxMailNesting = 8

// mboxLine starts each mail of a mailbox, and each patch of git format-patch.
var mboxLine = regexp.MustCompile(`(?m)^From \S+ +\w{3} \w{3} [ \d]\d .*\n`)

// unwrapMail decodes the mails in a text. All else stays as it is, so that errors name the right line.
func unwrapMail(text []byte) ([]byte, error) {
	var plain bytes.Buffer
	for len(text) > 0 {
		end, next := len(text), len(text)
		if at := mboxLine.FindIndex(text); at != nil {
			end, next = at[0], at[1]
		}
		if m, err := mail.ReadMessage(bytes.NewReader(text[:end])); err != nil || !isEncoded(textproto.MIMEHeader(m.Header)) {
			plain.Write(text[:end])
		} else if err := decodePart(&plain, textproto.MIMEHeader(m.Header), m.Body, 0); err != nil {
			return nil, err
		}
		plain.Write(text[end:next])
		text = text[next:]
	}
	return plain.Bytes(), nil
}

func encodingOf(h textproto.MIMEHeader) string {
	return strings.ToLower(h.Get("Content-Transfer-Encoding"))
}

func isEncoded(h textproto.MIMEHeader) bool {
	return encodingOf(h) == "base64" || encodingOf(h) == "quoted-printable" || strings.HasPrefix(strings.ToLower(h.Get("Content-Type")), "multipart/")
}

func decodePart(out *bytes.Buffer, h textproto.MIMEHeader, body io.Reader, depth int) error {
	// A part with no type, or a garbled one, is text.
	kind, parameters, _ := mime.ParseMediaType(h.Get("Content-Type"))
	switch {
	case depth > maxMailNesting:
		return fmt.Errorf("its parts are nested more than %d deep", maxMailNesting)
	case kind == "text/html" || strings.HasSuffix(kind, "-signature"):
		return nil
	case strings.HasPrefix(kind, "multipart/"):
		for parts := multipart.NewReader(body, parameters["boundary"]); ; {
			part, err := parts.NextRawPart()
			if errors.Is(err, io.EOF) {
				return nil
			}
			if err == nil {
				err = decodePart(out, part.Header, part, depth+1)
			}
			if err != nil {
				return err
			}
		}
	case encodingOf(h) == "base64":
		body = base64.NewDecoder(base64.StdEncoding, body)
	case encodingOf(h) == "quoted-printable":
		body = quotedprintable.NewReader(body)
	}
	_, err := out.ReadFrom(body)
	out.WriteByte('\n')
	return err
}
