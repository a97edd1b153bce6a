package explain

import (
	"io"
	"mime"
	"mime/quotedprintable"
	"net/mail"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/kernel/kerneltest"
	"github.com/quern-fuzz/quern/internal/userinput"
)

func fullDossier(t *testing.T) Dossier {
	t.Helper()
	return Dossier{
		Finding:     finding.New(finding.Crash, "WARNING in ring_put"),
		Explanation: explainFrame(t, fakeExplainer(t), "ring_put+0x2/0x40"),
		Release:     "6.12.1", BuildID: "abcdef", Rate: "9 of 10 fresh boots",
		Config:  []byte("CONFIG_CC_VERSION_TEXT=\"gcc 12.2.0\"\n"),
		Log:     []byte("raw\r\n\x00\xff"),
		Program: []byte("getpid()\n"), C: []byte("int main(void) {}\n"),
		Running: []byte("getuid()\n"), History: []byte("getgid()\n"),
		QEMU:  []string{"qemu-system-x86_64", "-initrd", "initramfs.cpio"},
		Extra: map[string][]byte{"initramfs.cpio": []byte("archive")},
	}
}

func readFolder(t *testing.T, dir string) map[string]string {
	t.Helper()
	entries, err := os.ReadDir(dir)
	if err != nil {
		t.Fatal(err)
	}
	files := map[string]string{}
	for _, entry := range entries {
		data, err := os.ReadFile(filepath.Join(dir, entry.Name()))
		if err != nil {
			t.Fatal(err)
		}
		files[entry.Name()] = string(data)
	}
	return files
}

func export(t *testing.T, d Dossier, dir string) map[string]string {
	t.Helper()
	paths, err := d.Export(dir)
	if err != nil {
		t.Fatal(err)
	}
	files := readFolder(t, dir)
	if len(paths) != len(files) || paths[0] != filepath.Join(dir, "report.eml") {
		t.Errorf("Export returned %q, and wrote %q", paths, sortedKeys(files))
	}
	return files
}

func readMail(t rapid.TB, draft string) (mail.Header, string) {
	message, err := mail.ReadMessage(strings.NewReader(draft))
	if err != nil {
		t.Fatalf("%v in\n%s", err, draft)
	}
	if message.Header.Get("Content-Transfer-Encoding") == "quoted-printable" {
		message.Body = quotedprintable.NewReader(message.Body)
	}
	body, err := io.ReadAll(message.Body)
	if err != nil {
		t.Fatal(err)
	}
	return message.Header, string(body)
}

func TestExport(t *testing.T) {
	d := fullDossier(t)
	files := export(t, d, filepath.Join(t.TempDir(), "new", "folder"))
	want := []string{"console.log", "history.txt", "initramfs.cpio", "kernel.config", "report.eml", "report.txt", "repro.c", "repro.prog", "run-qemu.sh"}
	if !slices.Equal(sortedKeys(files), want) || files["console.log"] != string(d.Log) || files["report.txt"] != d.Report {
		t.Errorf("got %q", files)
	}
	header, body := readMail(t, files["report.eml"])
	to, err := header.AddressList("To")
	if err != nil || len(to) != 4 || to[2].Name != "Review, Rôle" || strings.Contains(header.Get("To"), "ô") {
		t.Errorf("To is %s: %v", header.Get("To"), err)
	}
	if cc, err := header.AddressList("Cc"); err != nil || len(cc) != 4 || header.Get("From") != "" || header.Get("Subject") != "[BUG] WARNING in ring_put" {
		t.Errorf("the header is %q: %v", header, err)
	}
	for _, part := range []string{"6.12.1", "abcdef", "gcc 12.2.0", d.Rate, "ring.c:101:", d.Source, d.Report, string(d.C), "kernel.config", "initramfs.cpio"} {
		if !strings.Contains(body, part) {
			t.Errorf("%q is not in\n%s", part, body)
		}
	}
}

func TestExportWithLittle(t *testing.T) {
	d := Dossier{Finding: finding.New(finding.Crash, "the machine reset"), Running: []byte("getuid()\n"), Garbled: "it has no stack"}
	d.Lists = []string{"all@example.org"}
	files := export(t, d, t.TempDir())
	header, body := readMail(t, files["report.eml"])
	if !slices.Equal(sortedKeys(files), []string{"report.eml", "running.prog"}) || header.Get("To") != "all@example.org" ||
		!strings.Contains(body, "no reproducer") || !strings.Contains(body, d.Garbled) {
		t.Errorf("got %q", files)
	}
}

func TestLongTextInTheMail(t *testing.T) {
	d := fullDossier(t)
	d.C, d.Report = []byte(numberedLines(maxInlineLines+1)), strings.Repeat("a=", 1000)+"\n"
	if _, body := readMail(t, string(d.mail(nil))); strings.Contains(body, "line 1\n") || !strings.Contains(body, "too long") || !strings.Contains(body, d.Report) {
		t.Errorf("got\n%s", body)
	}
}

func TestHeadersCannotBeInjected(t *testing.T) {
	piece := rapid.OneOf(rapid.String(), rapid.SampledFrom([]string{
		"\nBcc: x@example.org", "\r", "\n\n", "\x00", "\xff", "\u2028", "=?utf-8?q?=0ABcc:_x?=", strings.Repeat("é", 600), " <a@example.org>",
	}))
	text := rapid.Map(rapid.SliceOfN(piece, 0, 5), func(pieces []string) string { return strings.Join(pieces, "") })
	rapid.Check(t, func(t *rapid.T) {
		d := Dossier{Finding: finding.Finding{Title: text.Draw(t, "title")}}
		d.Report, d.Maintainers = text.Draw(t, "report"), []string{"to@example.org", text.Draw(t, "name") + " <b@example.org>"}
		draft := string(d.mail(nil))
		header, _ := readMail(t, draft)
		subject, err := new(mime.WordDecoder).DecodeHeader(header.Get("Subject"))
		if err != nil || len(header) != 5 || header.Get("Bcc") != "" || strings.ContainsAny(subject, "\r\n") {
			t.Fatalf("the header is %q: %v", header, err)
		}
		if _, err := header.AddressList("To"); err != nil {
			t.Fatalf("%s: %v", header.Get("To"), err)
		}
		for line := range strings.Lines(draft) {
			if len(line) > maxMailLine || strings.ContainsAny(line, "\r\x00") {
				t.Fatalf("a mail cannot carry %q", line)
			}
		}
	})
}

func TestScriptWorksFromAnywhere(t *testing.T) {
	d := fullDossier(t)
	// In place of QEMU, a shell shows the file that it is given and its arguments.
	d.QEMU = []string{"sh", "-c", `cat "$0"; printf '[%s]' "$@"`, "initramfs.cpio", "a b", "it's", "$HOME `id`", ""}
	dir := filepath.Join(t.TempDir(), "with a space")
	export(t, d, dir)
	link := filepath.Join(t.TempDir(), "link")
	if err := os.Symlink(filepath.Join(dir, "run-qemu.sh"), link); err != nil {
		t.Fatal(err)
	}
	output, err := exec.Command(link, "-s").CombinedOutput()
	if want := "archive[a b][it's][$HOME `id`][][-s]"; err != nil || string(output) != want {
		t.Errorf("got %s, %v; want %s", output, err, want)
	}
}

func TestExportKeepsWhatIsThere(t *testing.T) {
	dir := t.TempDir()
	mine := kerneltest.Write(t, filepath.Join(dir, "report.txt"), "mine")
	for _, target := range []string{dir, mine, filepath.Join(mine, "below"), ""} {
		if _, err := fullDossier(t).Export(target); !userinput.IsBad(err) {
			t.Errorf("exporting to %q: %v", target, err)
		}
	}
	if files := readFolder(t, dir); len(files) != 1 || files["report.txt"] != "mine" {
		t.Errorf("got %q", files)
	}
}

func TestFailureLeavesNothing(t *testing.T) {
	// The long name fails only after the other files are written.
	for _, name := range []string{strings.Repeat("z", 300), "../out", "a/b", "report.eml", "repro.c", ""} {
		for _, below := range []string{".", "new/folder"} {
			d, dir := fullDossier(t), t.TempDir()
			d.Extra[name] = []byte("more")
			if _, err := d.Export(filepath.Join(dir, below)); err == nil {
				t.Errorf("%q was exported", name)
			}
			if files := readFolder(t, dir); len(files) != 0 {
				t.Errorf("%q left %q", name, sortedKeys(files))
			}
		}
	}
}
