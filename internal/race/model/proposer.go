// Package model asks a language model for groups, through an OpenAI-compatible endpoint. Nothing waits for it.
package model

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/sashabaranov/go-openai"

	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/userinput"
)

// KeyVariable is where in the environment the key is. It is Quern's own, so that no key meant for one service goes to another.
const KeyVariable = "QUERN_MODEL_KEY"

// DefaultTokens is the budget of a campaign that names none.
const DefaultTokens = 1_000_000

const (
	replyTokens    = 4096
	maxReplyBytes  = 1 << 20
	requestTimeout = 2 * time.Minute
	maxPause       = 5 * time.Minute
	// Program text takes about this many bytes to a token, or more.
	bytesPerToken = 2
)

// Config names a model.
type Config struct {
	// URL is the base of the API, such as http://127.0.0.1:8000/v1.
	URL, Name, Key string
	Tokens         uint64
	// Pause follows the first failure, and doubles with each further one. The default is 2 s.
	Pause time.Duration
	Note  func(string)
}

// Stats counts what a Proposer has done.
type Stats struct {
	Requests int    `json:"requests"`
	Failures int    `json:"failures"`
	Tokens   uint64 `json:"tokens"`
	// Groups were accepted, Repaired of them after mending, and Rejected variants were not.
	Groups   int `json:"groups"`
	Repaired int `json:"repaired"`
	Rejected int `json:"rejected"`
}

// Proposer turns questions into groups. It is safe for concurrent use.
type Proposer struct {
	cfg       Config
	client    *openai.Client
	questions chan Question
	groups    chan *job.Job

	mu    sync.Mutex
	stats Stats
}

// New checks a configuration, and sends nothing.
func New(cfg Config) (*Proposer, error) {
	// The URL is not shown, since it may have a secret in it.
	if u, err := url.Parse(cfg.URL); err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || u.User != nil || u.RawQuery != "" {
		return nil, userinput.Errorf("the model's URL is to be such as https://HOST/v1, with no user and no query; the key goes in %s", KeyVariable)
	}
	if cfg.Name == "" {
		return nil, userinput.Errorf("the model has a URL and no name; give --model")
	}
	cfg.Key, cfg.Tokens, cfg.Pause = strings.TrimSpace(cfg.Key), cmp.Or(cfg.Tokens, DefaultTokens), cmp.Or(cfg.Pause, 2*time.Second)
	api := openai.DefaultConfig(cfg.Key)
	api.BaseURL, api.HTTPClient = strings.TrimSuffix(cfg.URL, "/"), boundedClient{}
	return &Proposer{cfg: cfg, client: openai.NewClientWithConfig(api), questions: make(chan Question, 1), groups: make(chan *job.Job, 4*maxVariants)}, nil
}

// boundedClient goes nowhere but to the URL that it is given, and reads only so much.
type boundedClient struct{}

func (boundedClient) Do(r *http.Request) (*http.Response, error) {
	client := http.Client{Timeout: requestTimeout, CheckRedirect: func(*http.Request, []*http.Request) error { return errors.New("the server redirects") }}
	response, err := client.Do(r)
	if err != nil {
		return nil, err
	}
	response.Body = http.MaxBytesReader(nil, response.Body, maxReplyBytes)
	if seconds, err := strconv.ParseUint(response.Header.Get("Retry-After"), 10, 16); err == nil && response.StatusCode >= http.StatusBadRequest {
		return nil, errors.Join(busyError{response.StatusCode, time.Duration(seconds) * time.Second}, response.Body.Close())
	}
	return response, nil
}

type busyError struct {
	status int
	wait   time.Duration
}

func (e busyError) Error() string {
	return fmt.Sprintf("status %d; it asks for %v of rest", e.status, e.wait)
}

// IsIdle reports whether a question would be taken.
func (p *Proposer) IsIdle() bool { return len(p.questions) == 0 }

// Ask drops the question if one is waiting.
func (p *Proposer) Ask(q Question) {
	select {
	case p.questions <- q:
	default:
	}
}

// Take returns a group, or nil if there is none just now.
func (p *Proposer) Take() *job.Job {
	select {
	case group := <-p.groups:
		return group
	default:
		return nil
	}
}

// Stats returns a copy.
func (p *Proposer) Stats() Stats {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.stats
}

func (p *Proposer) update(change func(*Stats)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change(&p.stats)
}

var errSpent = errors.New("the budget is spent")

// Run answers questions, one at a time, until ctx ends or the budget does.
func (p *Proposer) Run(ctx context.Context) {
	for pause := time.Duration(0); ; {
		var err error
		select {
		case q := <-p.questions:
			err = p.answer(ctx, q)
		case <-ctx.Done():
		}
		switch {
		case ctx.Err() != nil:
			return
		case errors.Is(err, errSpent):
			p.cfg.Note(fmt.Sprintf("The model's budget of %d tokens has no room for another request; the search goes on by rules", p.cfg.Tokens))
			return
		case err == nil:
			pause = 0
			continue
		case pause == 0:
			p.cfg.Note("The model fails, and is asked less often until it answers: " + p.redact(err.Error()))
		}
		p.update(func(s *Stats) { s.Failures++ })
		busy, _ := errors.AsType[busyError](err)
		pause = min(max(2*pause, p.cfg.Pause, busy.wait), maxPause)
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
}

// hasSecret is false for the placeholder that a local server takes, which any text may have by chance.
func (p *Proposer) hasSecret() bool { return len(p.cfg.Key) >= 8 }

// redact makes a server's words safe to show. They may repeat the key.
func (p *Proposer) redact(text string) string {
	if p.hasSecret() {
		text = strings.ReplaceAll(text, p.cfg.Key, "KEY")
	}
	return fmt.Sprintf("%.300q", text)
}

// answer gives the model one chance to mend a reply of which nothing is of use.
func (p *Proposer) answer(ctx context.Context, q Question) error {
	messages := []openai.ChatCompletionMessage{{Role: openai.ChatMessageRoleSystem, Content: role}, {Role: openai.ChatMessageRoleUser, Content: q.text()}}
	for range 2 {
		content, err := p.request(ctx, messages)
		if err != nil {
			return err
		}
		// Groups are stored, and the key must not be.
		if p.hasSecret() && strings.Contains(content, p.cfg.Key) {
			return errors.New("its answer repeats the key")
		}
		v := judge(q.Subject, content)
		p.update(func(s *Stats) {
			s.Groups, s.Repaired, s.Rejected = s.Groups+len(v.groups), s.Repaired+v.repaired, s.Rejected+len(v.faults)
		})
		for _, group := range v.groups {
			select {
			case p.groups <- group:
			case <-ctx.Done():
			}
		}
		if len(v.groups) > 0 {
			return nil
		}
		messages = append(messages, openai.ChatCompletionMessage{Role: openai.ChatMessageRoleAssistant, Content: content},
			openai.ChatCompletionMessage{Role: openai.ChatMessageRoleUser, Content: "Mend these faults, and answer again:\n" + strings.Join(v.faults, "\n")})
	}
	return errors.New("none of its groups is valid, even after it was told why")
}

func (p *Proposer) request(ctx context.Context, messages []openai.ChatCompletionMessage) (string, error) {
	asked := 0
	for _, m := range messages {
		asked += len(m.Content) / bytesPerToken
	}
	if p.Stats().Tokens+uint64(asked+replyTokens) > p.cfg.Tokens {
		return "", errSpent
	}
	p.update(func(s *Stats) { s.Requests++ })
	response, err := p.client.CreateChatCompletion(ctx, openai.ChatCompletionRequest{
		Model: p.cfg.Name, Messages: messages, MaxCompletionTokens: replyTokens,
		ResponseFormat: &openai.ChatCompletionResponseFormat{
			Type:       openai.ChatCompletionResponseFormatTypeJSONSchema,
			JSONSchema: &openai.ChatCompletionResponseFormatJSONSchema{Name: "groups", Schema: replySchema, Strict: true},
		},
	})
	// An answer that was too slow or too long has been worked on, and may be billed.
	if errors.Is(err, context.DeadlineExceeded) || errors.As(err, new(*http.MaxBytesError)) {
		p.update(func(s *Stats) { s.Tokens += uint64(asked + replyTokens) })
	}
	if err != nil {
		return "", err
	}
	var content string
	if len(response.Choices) > 0 {
		content = response.Choices[0].Message.Content
	}
	// A server that does not count is not free for that.
	used := cmp.Or(max(response.Usage.TotalTokens, 0), asked+len(content)/bytesPerToken)
	p.update(func(s *Stats) { s.Tokens += min(uint64(used), p.cfg.Tokens) })
	return content, nil
}
