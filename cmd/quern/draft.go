package main

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/quern-fuzz/quern/descriptions"
	"github.com/quern-fuzz/quern/internal/draft"
	"github.com/quern-fuzz/quern/internal/extract"
	"github.com/quern-fuzz/quern/internal/userinput"
)

func newDescribeDraft(out *output) *cobra.Command {
	request := draft.Request{Base: descriptions.Source()}
	var kernelDir string
	cmd := &cobra.Command{
		Use:   "draft HEADER --device PATH -o DIR",
		Short: "Write a first description of a device from its ioctl header",
		Long: "Write DIR/dev_NAME.txt and its constants: a call for each ioctl command of the header, with its argument\n" +
			"typed, and calls that open, read, write, map, poll and close the device. HEADER is a file, or a name\n" +
			"among the kernel's headers. It is compiled against those; nothing is run. What is guessed from names\n" +
			"is marked '# guess:'. A draft that has been edited is replaced only with --force.",
		Example: "  quern describe draft ~/toy/toy.h --device /dev/toy -o ./my-descriptions\n" +
			"  quern describe draft linux/loop.h --device '/dev/loop#' -o ./my-descriptions --kernel ~/linux/build",
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if request.Header = args[0]; request.Device == "" || request.Dir == "" {
				return userinput.Errorf("give the device with --device /dev/NAME, and the directory for the draft with -o DIR")
			}
			// Getting the kernel may take a build.
			if err := request.Check(); err != nil {
				return err
			}
			return withHeaders(cmd.Context(), out, kernelDir, func(tree extract.Tree) error {
				r, err := draft.Run(cmd.Context(), tree, request)
				if err != nil {
					return err
				}
				if len(r.Skipped) > 0 {
					out.note(fmt.Sprintf("warning: %s is left out: %s", r.Skipped[0].Name, r.Skipped[0].Reason))
				}
				if len(r.Skipped) > 1 {
					out.note(fmt.Sprintf("warning: so are %d more commands; the draft lists them", len(r.Skipped)-1))
				}
				return out.print(drafted{r})
			})
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&request.Device, "device", "", "`path` of the device in the guest; # stands for a digit")
	flags.StringVarP(&request.Dir, "output", "o", "", "`directory` of descriptions to write in")
	flags.StringVar(&kernelDir, "kernel", "", "`directory` of a built kernel, or a source tree (default: the kernel that 'quern fuzz' would use)")
	flags.StringArrayVarP(&request.Includes, "include", "I", nil, "`directory` to search for what the header includes (repeatable)")
	flags.StringVar(&request.Name, "name", "", "`name` of the file, and the start of every name in it (default: dev_ and the device's name)")
	flags.BoolVar(&request.Force, "force", false, "replace the file even if it has been edited")
	return cmd
}

type drafted struct{ *draft.Result }

func (r drafted) writeText(w io.Writer) {
	typed := 0
	for _, c := range r.Commands {
		if c.Typed {
			typed++
		}
	}
	fmt.Fprintf(w, "%s: %d calls; %d ioctl commands, %d with a typed argument; %d structs and unions; %d guesses to check\n",
		r.File, r.Calls, len(r.Commands), typed, r.Structs, r.Guesses)
}
