// Package modeltest serves the chat completions of OpenAI's published API on loopback, with scripted answers.
package modeltest

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"
)

// What the server expects, and what it charges for an answer.
const (
	Name   = "test-model"
	Key    = "sk-not-a-real-key"
	Tokens = 3000
)

// Pipe is a set-up, and Answer a valid reply for the target pipe.
const (
	Pipe   = "pipe2(&AUTO={<r0=>0x0, <r1=>0x0}, 0x0)"
	Answer = `{"variants": [{"setup": ["` + Pipe + `"], "sequences": [["close$pipe(r0)"], ["fcntl$getpipe(r1, AUTO)"]]}]}`
)

// Server keeps what it is asked.
type Server struct {
	URL     string
	mu      sync.Mutex
	prompts []string
}

// Prompts returns the messages of each request, joined.
func (s *Server) Prompts() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.prompts)
}

// Listen returns the base URL of a server that lasts as long as the test.
func Listen(t testing.TB, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL + "/v1"
}

// Write sends a chat completion object.
func Write(w http.ResponseWriter, content string) {
	quoted, _ := json.Marshal(content) // a string cannot fail to
	w.Header().Set("Content-Type", "application/json")
	fmt.Fprintf(w, `{"id": "chatcmpl-1", "object": "chat.completion", "created": 1, "model": %q,
		"choices": [{"index": 0, "message": {"role": "assistant", "content": %s, "refusal": null}, "logprobs": null, "finish_reason": "stop"}],
		"usage": {"prompt_tokens": %d, "completion_tokens": 100, "total_tokens": %d}}`, Name, quoted, Tokens-100, Tokens)
}

type request struct {
	Model    string `json:"model"`
	Messages []struct {
		Role    string `json:"role"`
		Content string `json:"content"`
	} `json:"messages"`
	Stream              bool `json:"stream"`
	MaxCompletionTokens int  `json:"max_completion_tokens"`
	ResponseFormat      struct {
		Type   string `json:"type"`
		Schema struct {
			Name   string          `json:"name"`
			Strict bool            `json:"strict"`
			Schema json.RawMessage `json:"schema"`
		} `json:"json_schema"`
	} `json:"response_format"`
}

// Serve fails the test at a request that the API would refuse. It gives request number n what answer returns.
func Serve(t testing.TB, answer func(n int) string) *Server {
	s := &Server{}
	s.URL = Listen(t, func(w http.ResponseWriter, r *http.Request) {
		var body request
		decoder := json.NewDecoder(r.Body)
		decoder.DisallowUnknownFields()
		// A client that is stopped in the middle of a request has done no wrong.
		if err := decoder.Decode(&body); r.Context().Err() != nil {
			return
		} else if format := body.ResponseFormat; err != nil || r.Method != http.MethodPost || r.URL.Path != "/v1/chat/completions" ||
			r.Header.Get("Authorization") != "Bearer "+Key || body.Model != Name || body.Stream || body.MaxCompletionTokens <= 0 ||
			format.Type != "json_schema" || format.Schema.Name == "" || !json.Valid(format.Schema.Schema) {
			t.Errorf("a bad request: %v: %s %s for %s", err, r.Method, r.URL, body.Model)
		}
		prompt := ""
		for _, m := range body.Messages {
			prompt += m.Role + ": " + m.Content + "\n"
		}
		s.mu.Lock()
		n := len(s.prompts)
		s.prompts = append(s.prompts, prompt)
		s.mu.Unlock()
		Write(w, answer(n))
	})
	return s
}
