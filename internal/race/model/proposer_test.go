package model

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/quern-fuzz/quern/descriptions"
	"github.com/quern-fuzz/quern/internal/race/breed"
	"github.com/quern-fuzz/quern/internal/race/model/modeltest"
	"github.com/quern-fuzz/quern/internal/race/target"
	"github.com/quern-fuzz/quern/syzlang"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

var pipes = sync.OnceValue(func() *breed.Subject {
	return must(breed.NewSubject(must(target.Load("pipe"))[0], must(syzlang.Load(descriptions.Source())), 2))
})

func answerOf(sequences ...[]string) string {
	return string(must(json.Marshal(reply{[]variant{{[]string{modeltest.Pipe}, sequences}}})))
}

// ask keeps a proposer busy until done says so, or it ends by itself. It returns what the user was told.
func ask(t *testing.T, cfg Config, done func(*Proposer) bool) (*Proposer, string) {
	t.Helper()
	var said strings.Builder
	cfg.Name, cfg.Key, cfg.Pause, cfg.Note = modeltest.Name, modeltest.Key, time.Millisecond, func(line string) { said.WriteString(line + "\n") }
	p := must(New(cfg))
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	var running sync.WaitGroup
	running.Go(func() { p.Run(ctx); stop() })
	group := pipes().ByRules(rand.New(rand.NewPCG(1, 1)), breed.Seed{})
	pairs := [][2]Access{{{Call: len(group.Prog.Calls) - 1, Writes: true, Function: "pipe_release"}, {Call: -1, Function: "pipe_poll"}}}
	for ctx.Err() == nil && !done(p) {
		p.Ask(Question{Subject: pipes(), Group: group, Pairs: pairs, Scope: breed.RelatedObjects})
		time.Sleep(time.Millisecond)
	}
	stop()
	running.Wait()
	return p, said.String()
}

func TestThePromptHasItsPartsAndTheAnswerBecomesAGroup(t *testing.T) {
	s := modeltest.Serve(t, func(int) string { return modeltest.Answer })
	p, said := ask(t, Config{URL: s.URL + "/"}, func(p *Proposer) bool { return len(p.groups) > 0 })
	if j := p.Take(); said != "" || j.Origin != "pipe" || fmt.Sprint(j.Sequences) != "[{1 0} {1 1}]" || j.Prog.Validate() != nil || p.Stats().Tokens < modeltest.Tokens {
		t.Fatalf("%s%+v", said, j)
	}
	for _, part := range []string{
		"You write tests", "A pipe has a read end", "fcntl$setpipe(", "# takes fd_pipe", "# Set-up\n", "# Sequence 2\n",
		"a write in pipe_release by ", "a read in pipe_poll by a kernel thread", policies[breed.RelatedObjects], "2 or 3 variants",
	} {
		if !strings.Contains(s.Prompts()[0], part) {
			t.Errorf("the prompt lacks %q:\n%s", part, s.Prompts()[0])
		}
	}
}

func TestAWrongAnswerIsSentBackOnce(t *testing.T) {
	s := modeltest.Serve(t, func(n int) string {
		return []string{answerOf([]string{"getpid()"}, []string{"close$pipe(r0)"}), answerOf([]string{"close$pipe(r0, 0x5)"}, []string{"close$pipe(r1)"})}[min(n, 1)]
	})
	p, _ := ask(t, Config{URL: s.URL}, func(p *Proposer) bool { return len(p.groups) > 0 })
	if stats := p.Stats(); stats.Rejected != 1 || stats.Repaired == 0 || !strings.Contains(s.Prompts()[1], "variant 1: getpid is not an allowed call") {
		t.Errorf("%+v\n%s", stats, s.Prompts()[1])
	}
}

func TestTheBudgetIsKept(t *testing.T) {
	const budget = 20_000
	s := modeltest.Serve(t, func(int) string { return modeltest.Answer })
	p, said := ask(t, Config{URL: s.URL, Tokens: budget}, func(p *Proposer) bool { p.Take(); return false })
	if used := p.Stats().Tokens; used == 0 || used > budget || !strings.Contains(said, "budget of 20000 tokens") {
		t.Errorf("%d tokens: %s", used, said)
	}
}

func TestFailuresAreToldOnceAndWithoutTheKey(t *testing.T) {
	elsewhere := modeltest.Serve(t, func(int) string { return modeltest.Answer })
	for want, handler := range map[string]http.HandlerFunc{
		"Incorrect API key provided: KEY": func(w http.ResponseWriter, _ *http.Request) {
			http.Error(w, `{"error": {"message": "Incorrect API key provided: `+modeltest.Key+`", "type": "invalid_request_error"}}`, http.StatusUnauthorized)
		},
		"status 429": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Retry-After", "0")
			w.WriteHeader(http.StatusTooManyRequests)
		},
		"redirects": func(w http.ResponseWriter, r *http.Request) {
			http.Redirect(w, r, elsewhere.URL, http.StatusTemporaryRedirect)
		},
		"too large":       func(w http.ResponseWriter, _ *http.Request) { modeltest.Write(w, strings.Repeat("x", 2*maxReplyBytes)) },
		"none of its":     func(w http.ResponseWriter, _ *http.Request) { modeltest.Write(w, "Certainly!") },
		"repeats the key": func(w http.ResponseWriter, _ *http.Request) { modeltest.Write(w, modeltest.Key) },
		"EOF":             func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
	} {
		p, said := ask(t, Config{URL: modeltest.Listen(t, handler)}, func(p *Proposer) bool { return p.Stats().Failures >= 3 })
		if want == "too large" && p.Stats().Tokens < 3*replyTokens {
			t.Errorf("answers that were dropped cost %d tokens", p.Stats().Tokens)
		}
		if !strings.Contains(said, want) || strings.Contains(said, modeltest.Key) || strings.Count(said, "\n") != 1 || p.Take() != nil {
			t.Errorf("want %s: %s", want, said)
		}
	}
	if len(elsewhere.Prompts()) > 0 {
		t.Error("a redirection is followed")
	}
}

func TestASecretInTheURLIsRefusedAndNotShown(t *testing.T) {
	for _, url := range []string{"", "127.0.0.1/secret", "http://me:secret@127.0.0.1/v1", "http://127.0.0.1/v1?key=secret"} {
		if _, err := New(Config{URL: url, Name: "m"}); err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: %v", url, err)
		}
	}
}

func judgeAny(t rapid.TB, content string) {
	v := judge(pipes(), content)
	if len(v.groups)+len(v.faults) == 0 {
		t.Fatal("there is neither a group nor a reason")
	}
	for _, j := range v.groups {
		if err := j.Prog.Validate(); err != nil || len(j.Sequences) != 2 || j.Sequences[0].Calls == 0 || j.Sequences[1].Calls == 0 {
			t.Fatalf("%v, %v", err, j.Sequences)
		}
	}
}

func TestAnyAnswerGivesValidGroupsOrReasons(t *testing.T) {
	line := rapid.SampledFrom([]string{"close$pipe(r0)", "r5 = dup(r1)", "fstat(r5, &AUTO)", "dup(r9) (async)", "", "# no", "dup(r0)\ndup(r0)", "close(", modeltest.Pipe})
	rapid.Check(t, func(t *rapid.T) {
		judgeAny(t, answerOf(rapid.SliceOfN(rapid.SliceOfN(line, 0, 3), 1, 3).Draw(t, "sequences")...))
	})
}

func FuzzReply(f *testing.F) {
	f.Add(modeltest.Answer)
	f.Fuzz(func(t *testing.T, content string) { judgeAny(t, content) })
}
