package rest

import (
	"net/http"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/srptd/srptd/internal/api"
)

const (
	// MaxStreams is how many imports and exports run at once. It leaves most of the socket's connections to other requests.
	MaxStreams = 24
	// maxName is the longest name in a path, in bytes.
	maxName = 64
)

// Server answers the routes for callers whom something else has identified.
type Server struct {
	backend Backend
	mux     *http.ServeMux
	// streams holds an item for each that runs.
	streams chan struct{}
}

// resource is the routes that share a path. The mux only finds one; it never serves.
type resource struct {
	http.Handler
	path   string
	routes []*spec
}

// NewServer returns a server of a backend.
func NewServer(backend Backend) *Server {
	s := &Server{backend: backend, mux: http.NewServeMux(), streams: make(chan struct{}, MaxStreams)}
	resources := map[string]*resource{}
	for _, route := range routes {
		if resources[route.path] == nil {
			resources[route.path] = &resource{path: route.path}
			s.mux.Handle(route.path, resources[route.path])
		}
		resources[route.path].routes = append(resources[route.path].routes, route)
	}
	return s
}

// Owns reports whether a request is for this package, and not for the admin socket's other routes.
func Owns(r *http.Request) bool {
	collection := func(path string) string {
		name, _, _ := strings.Cut(strings.TrimPrefix(path, "/v1/"), "/")
		return name
	}
	return slices.ContainsFunc(routes, func(route *spec) bool { return collection(route.path) == collection(r.URL.Path) })
}

// IsStream reports whether a request is an import or an export.
func (s *Server) IsStream(r *http.Request) bool {
	route, err := s.find(http.Header{}, r)
	return err == nil && route.isStream()
}

// Serve answers a request. A caller with a grant reaches only the routes on the allow list.
func (s *Server) Serve(w http.ResponseWriter, r *http.Request, by api.Caller) {
	if err := s.serve(w, r, by); err != nil {
		Fail(w, err)
	}
}

func (s *Server) serve(w http.ResponseWriter, r *http.Request, by api.Caller) error {
	route, err := s.find(w.Header(), r)
	switch {
	case by.Grant != nil && (!Owns(r) || err == nil && !route.overTCP):
		return api.Forbidden.Errorf("%s is not offered over TCP; GET /v1/openapi.json lists what is", describe(r))
	case err != nil:
		return err
	case by.Grant != nil && by.Grant.ReadOnly && r.Method != http.MethodGet:
		return api.Forbidden.Errorf("%s is read-only", by.Name)
	}
	values, err := route.parse(r.URL)
	if err != nil {
		return err
	}
	if route.isStream() {
		select {
		case s.streams <- struct{}{}:
			defer func() { <-s.streams }()
		default:
			return api.Unavailable.Errorf("%d imports and exports are running, which is the limit; try again when one has ended", MaxStreams)
		}
	}
	return route.serve(w, r, call{Backend: s.backend, params: values, ctx: r.Context(), by: by})
}

func describe(r *http.Request) string { return clip(r.Method+" "+r.URL.EscapedPath(), 200) }

// find never redirects: an empty name or ".." in a DELETE would lead to another object.
// Its errors are not NotFound, which a caller would take to mean that the object is gone.
func (s *Server) find(header http.Header, r *http.Request) (*spec, error) {
	handler, _ := s.mux.Handler(r)
	found, ok := handler.(*resource)
	if escaped := r.URL.EscapedPath(); !ok || escaped != path.Clean(escaped) {
		return nil, api.Invalid.Errorf("there is no route %s; GET /v1/openapi.json lists them", describe(r))
	}
	var methods []string
	for _, route := range found.routes {
		if route.method == r.Method {
			return route, nil
		}
		methods = append(methods, route.method)
	}
	header.Set("Allow", strings.Join(methods, ", "))
	return nil, statusError{api.Invalid.Errorf("%s takes only %s", found.path, strings.Join(methods, " and ")), http.StatusMethodNotAllowed}
}

var wildcard = regexp.MustCompile(`\{(\w+)\}`)

// parse returns the values in a URL that has matched the route.
func (s *spec) parse(u *url.URL) (params, error) {
	values, segments := params{}, strings.Split(u.EscapedPath(), "/")
	for i, pattern := range strings.Split(s.path, "/") {
		if m := wildcard.FindStringSubmatch(pattern); m != nil {
			name, err := url.PathUnescape(segments[i])
			if err != nil || len(name) > maxName {
				return nil, api.Invalid.Errorf("the name of a %s has at most %d bytes", m[1], maxName)
			}
			values[m[1]] = name
		}
	}
	query, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return nil, api.Invalid.Errorf("the query is malformed: %v", err)
	}
	for name, given := range query {
		i := slices.IndexFunc(s.query, func(p parameter) bool { return p.name == name })
		switch {
		case i < 0:
			return nil, api.Invalid.Errorf("%s %s has no parameter %q", s.method, s.path, clip(name, maxName))
		case len(given) > 1 || !s.query[i].kind.admits(given[0]):
			return nil, api.Invalid.Errorf("the parameter %s takes one %s", name, s.query[i].kind.inWords())
		}
		values[name] = given[0]
	}
	return values, nil
}

// admits refuses an empty value too, since that is how a script's unset variable arrives.
func (k kind) admits(value string) bool {
	switch k {
	case kindBoolean:
		return value == "true" || value == "false"
	case kindInteger:
		_, err := strconv.Atoi(value)
		return err == nil
	}
	return value != ""
}

func (k kind) inWords() string {
	switch k {
	case kindBoolean:
		return "value, true or false"
	case kindInteger:
		return "whole number"
	}
	return "value that is not empty"
}
