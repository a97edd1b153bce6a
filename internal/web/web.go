// Package web is the dashboard of a work directory. It reads only the store, so it is the same beside a running
// campaign and after it. Each page is a view: a value that /api serves as JSON, and that a template shows.
package web

import (
	"bytes"
	"cmp"
	"context"
	"embed"
	"encoding/json"
	"errors"
	"html/template"
	"net/http"
	"path"
	"strings"
	"sync"
	"time"

	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/internal/userinput"
)

//go:embed static templates
var assets embed.FS

// Config says what a Dashboard shows.
type Config struct {
	// Store should be its own, so that no campaign waits for a page.
	Store *store.Store
	// Workdir is for the commands that it suggests.
	Workdir string
	// Kernel is where a campaign's kernel may have moved to.
	Kernel      string
	RarePercent float64
	Now         func() time.Time
}

// Dashboard is a handler without any guard; Listen adds that.
type Dashboard struct {
	Config
	http.ServeMux
	ctx  context.Context
	stop context.CancelFunc
	work sync.WaitGroup

	mu        sync.Mutex
	coverages map[store.Kind]*coverage
}

// New reads nothing until it is asked.
func New(cfg Config) *Dashboard {
	d := &Dashboard{Config: cfg, coverages: map[store.Kind]*coverage{}}
	d.ctx, d.stop = context.WithCancel(context.Background())
	route(d, "/overview", "overview", d.overview)
	route(d, "/findings", "findings", d.findings)
	route(d, "/findings/{id}", "finding", d.finding)
	route(d, "/findings/{id}/source/{path...}", "coverage", d.findingSource)
	route(d, "/coverage", "coverage", d.coverage)
	route(d, "/coverage/{path...}", "coverage", d.coverage)
	route(d, "/reach/{path...}", "reach", d.reach)
	route(d, "/focus", "focus", d.focus)
	route(d, "/calls", "calls", d.calls)
	route(d, "/corpus", "corpus", d.corpus)
	route(d, "/corpus/{hash}", "program", d.program)
	route(d, "/races", "races", d.races)
	d.HandleFunc("GET /{$}", pageHandler(d, "overview", d.overview))
	route(d, "/", "overview", func(r *request) (*overview, error) {
		return nil, userinput.Errorf("there is no page %.200q", r.URL.Path)
	})
	for _, prefix := range []string{"", "/api"} {
		d.HandleFunc("GET "+prefix+"/findings/{id}/files/{name}", d.download)
		d.HandleFunc("POST "+prefix+"/findings/{id}/mark", d.mark)
	}
	d.HandleFunc("GET /static/{name}", func(w http.ResponseWriter, r *http.Request) {
		http.ServeFileFS(w, r, assets, path.Join("static", path.Base(r.PathValue("name"))))
	})
	d.Handle("GET /metrics", d.metrics())
	return d
}

// Close waits until nothing reads the store in the background.
func (d *Dashboard) Close() {
	d.mu.Lock()
	d.stop()
	d.mu.Unlock()
	d.work.Wait()
}

func route[T any](d *Dashboard, pattern, name string, view func(*request) (*T, error)) {
	d.HandleFunc("GET "+pattern, pageHandler(d, name, view))
	d.HandleFunc("GET /api"+pattern, func(w http.ResponseWriter, r *http.Request) {
		v, _, err := ask(d, r, view)
		if err != nil {
			d.fail(w, r, err)
			return
		}
		writeJSON(w, http.StatusOK, v)
	})
}

func ask[T any](d *Dashboard, r *http.Request, view func(*request) (*T, error)) (*T, *request, error) {
	req, err := d.newRequest(r)
	if err != nil {
		return nil, nil, err
	}
	v, err := view(req)
	return v, req, err
}

func pageHandler[T any](d *Dashboard, name string, view func(*request) (*T, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		v, req, err := ask(d, r, view)
		var text []byte
		if err == nil {
			text, err = render(name, req.frame, v)
		}
		if err != nil {
			d.fail(w, r, err)
			return
		}
		if req.Pending != "" {
			w.Header().Set("Quern-Pending", "1")
		}
		writeHTML(w, http.StatusOK, text)
	}
}

// A page is what a template gets.
type page[T any] struct {
	frame
	View *T
}

var templates = sync.OnceValue(func() map[string]*template.Template {
	all := map[string]*template.Template{}
	for _, name := range strings.Fields("overview findings finding coverage reach focus calls corpus program races error") {
		all[name] = template.Must(template.New("layout.html").Funcs(functions).ParseFS(assets, "templates/layout.html", "templates/parts.html", "templates/"+name+".html"))
	}
	return all
})

func render[T any](name string, f frame, view *T) ([]byte, error) {
	var text bytes.Buffer
	err := templates()[name].Execute(&text, page[T]{f, view})
	return text.Bytes(), err
}

func writeHTML(w http.ResponseWriter, code int, text []byte) {
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(code)
	_, _ = w.Write(text) // the client has gone
}

func writeJSON[T any](w http.ResponseWriter, code int, v *T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(v) // the client has gone
}

func isAPI(r *http.Request) bool { return strings.HasPrefix(r.URL.Path, "/api/") }

// A refusal is an error with a status of its own. Other bad input names something that is not there.
type refusal struct {
	error
	code int
}

func badQuery(format string, args ...any) error {
	return refusal{userinput.Errorf(format, args...), http.StatusBadRequest}
}

type failure struct {
	Error string `json:"error"`
}

func (d *Dashboard) fail(w http.ResponseWriter, r *http.Request, err error) {
	code := http.StatusInternalServerError
	if refused, ok := errors.AsType[refusal](err); ok {
		code = refused.code
	} else if userinput.IsBad(err) {
		code = http.StatusNotFound
	}
	if isAPI(r) {
		writeJSON(w, code, &failure{err.Error()})
		return
	}
	f := frame{Now: d.Now(), url: r.URL}
	if req, err := d.newRequest(r); err == nil {
		f = req.frame
	}
	f.Title = cmp.Or(map[int]string{http.StatusConflict: "Not this campaign's kernel"}[code], http.StatusText(code))
	text, _ := render("error", f, &failure{err.Error()}) // as much of it as there is
	writeHTML(w, code, text)
}
