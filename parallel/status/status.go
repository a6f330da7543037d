// Package status serves a page for whoever is on call: a verdict on a consumer
// with its cure, what is stuck and why, and, if allowed, the controls to free it.
//
// The handler asks for no password. The service must put its own authentication
// in front of it, or listen where only operators can reach it.
package status

import (
	"bytes"
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"encoding/json"
	"html/template"
	"net/http"
	"strings"

	"github.com/sluice/sluice/parallel"
)

// Options say what the page may show and do. The zero value is read-only, and
// shows no keys. Error texts are always shown, as they are in the logs.
type Options struct {
	// ShowKeys shows the key of each lane and the name of each tenant, on the page and in the JSON.
	ShowKeys bool
	// AllowActions adds the controls: retry, skip, pause, resume and concurrency.
	// They take only POST, and refuse a browser's request from another origin.
	AllowActions bool
}

var (
	//go:embed page.html
	pageSource string
	//go:embed page.css
	style string
	//go:embed page.js
	script string

	page = template.Must(template.New("page").Funcs(formats).Parse(pageSource))

	// policy lets the page use nothing but its own style and script, and keeps it out of frames.
	policy = "default-src 'none'; style-src " + hashOf(style) + "; script-src " + hashOf(script) +
		"; connect-src 'self'; form-action 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'"
)

func hashOf(source string) string {
	sum := sha256.Sum256([]byte(source))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}

// Handler returns the page for one member of a group. It loads nothing from
// elsewhere and has only one URL, so it works under any path, with or without
// http.StripPrefix. It answers with JSON to "?format=json", and to a request that
// accepts only application/json.
func Handler(c *parallel.Consumer, opts Options) http.Handler {
	return http.NewCrossOriginProtection().Handler(&handler{consumer: c, opts: opts, surveyor: surveyor{consumer: c}})
}

type handler struct {
	consumer *parallel.Consumer
	opts     Options
	surveyor surveyor
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("Content-Security-Policy", policy)
	w.Header().Set("X-Content-Type-Options", "nosniff")
	switch {
	case r.Method == http.MethodGet, r.Method == http.MethodHead:
		f, a := h.gather(), answer{status: http.StatusOK}
		if form := r.URL.Query(); h.opts.AllowActions && form.Get("confirm") == "skip" {
			a = f.ask(form)
		}
		h.respond(w, r, f, a)
	case !h.opts.AllowActions:
		w.Header().Set("Allow", "GET, HEAD")
		http.Error(w, "This page is read-only: the service does not allow actions.", http.StatusMethodNotAllowed)
	case r.Method == http.MethodPost:
		r.Body = http.MaxBytesReader(w, r.Body, maxFormBytes)
		a := h.act(r)
		h.respond(w, r, h.gather(), a)
	default:
		w.Header().Set("Allow", "GET, HEAD, POST")
		http.Error(w, "Actions take only POST.", http.StatusMethodNotAllowed)
	}
}

func (h *handler) respond(w http.ResponseWriter, r *http.Request, f facts, a answer) {
	q, err := parseQuery(r.URL.Query())
	if err != nil && a.Notice == "" {
		a = refused(http.StatusBadRequest, "There is no such page: "+err.Error()+".")
	}
	var body bytes.Buffer
	if wantsJSON(r) {
		w.Header().Set("Content-Type", "application/json")
		err = json.NewEncoder(&body).Encode(newReport(&f, q, a))
	} else {
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		err = page.Execute(&body, newView(&f, q, a, h.opts))
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.WriteHeader(a.status)
	_, _ = body.WriteTo(w) // it fails only if the reader has gone
}

func wantsJSON(r *http.Request) bool {
	accepted := strings.ToLower(r.Header.Get("Accept"))
	return strings.EqualFold(r.URL.Query().Get("format"), "json") ||
		strings.Contains(accepted, "application/json") && !strings.Contains(accepted, "text/html")
}
