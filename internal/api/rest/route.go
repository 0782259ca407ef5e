// Package rest carries package api over HTTP. The table in routes.go is the one source of
// the server, the client and the OpenAPI document.
package rest

import (
	"context"
	"net/http"
	"reflect"
	"strconv"

	"github.com/srptd/srptd/internal/api"
)

// Backend is what the routes lead to.
type Backend struct {
	api.Service
	// Keys is used only for requests on the socket.
	Keys api.Tokens
	// Withheld, if set, gets the whole text of each error that a token was told without its paths.
	Withheld func(api.Caller, error)
}

// spec describes a route.
type spec struct {
	// id names the operation for programs that make clients, and summary for people.
	id, summary  string
	method, path string
	query        []parameter
	// overTCP puts the route on the allow list of the TCP listener.
	overTCP bool
	// in and out are the types of the two bodies.
	in, out reflect.Type
	serve   func(w http.ResponseWriter, r *http.Request, c call) error
}

// none stands for a request without a body, and stream for a body of raw bytes.
type (
	none   struct{}
	stream struct{}
)

func (s *spec) isStream() bool {
	return s.in == reflect.TypeFor[stream]() || s.out == reflect.TypeFor[stream]()
}

// parameter is one of a query. None is required.
type parameter struct {
	name    string
	kind    kind
	meaning string
}

// kind is a type of JSON Schema.
type kind string

const (
	kindString  kind = "string"
	kindBoolean kind = "boolean"
	kindInteger kind = "integer"
)

// params holds the values of a path and its query, by name. An empty one is left out of a query.
type params map[string]string

// flag and number read values that parse has checked.
func (p params) flag(name string) bool { return p[name] == "true" }

func (p params) number(name string) int {
	n, _ := strconv.Atoi(p[name])
	return n
}

func (p params) snapshot() api.SnapshotName {
	return api.SnapshotName{Disk: p["disk"], Name: p["snapshot"]}
}

// call is one request, but for its body.
type call struct {
	Backend
	params
	ctx context.Context
	by  api.Caller
}

// tell returns an error as the caller may read it.
func (c call) tell(err error) error {
	if c.by.Grant == nil {
		return err
	}
	told := ErrorOf(err)
	told.Message = api.HidePaths(told.Message)
	if told.Message != err.Error() && c.Withheld != nil {
		c.Withheld(c.by, err)
	}
	return told
}

// route is a spec whose bodies are JSON. Its types hold the client to the server.
type route[In, Out any] struct{ *spec }

func define[In, Out any](s spec, perform func(call, In) (Out, error)) route[In, Out] {
	s.in, s.out = reflect.TypeFor[In](), reflect.TypeFor[Out]()
	s.serve = func(w http.ResponseWriter, r *http.Request, c call) error {
		var in In
		if err := readBody(r, &in); err != nil {
			return err
		}
		out, err := perform(c, in)
		if err != nil {
			return c.tell(err)
		}
		if outcome, is := any(&out).(interface{ HidePaths() }); is && c.by.Grant != nil {
			outcome.HidePaths()
		}
		return answer(w, http.StatusOK, out)
	}
	return route[In, Out]{&s}
}
