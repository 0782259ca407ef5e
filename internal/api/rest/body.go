package rest

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"reflect"
	"strconv"
	"strings"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/api"
)

// maxBody is the largest request that is not a stream, in bytes.
const maxBody = 64 << 10

var statuses = map[api.Code]int{
	api.Invalid:      http.StatusBadRequest,
	api.Unauthorized: http.StatusUnauthorized,
	api.Forbidden:    http.StatusForbidden,
	api.NotFound:     http.StatusNotFound,
	api.Conflict:     http.StatusConflict,
	api.TooMany:      http.StatusTooManyRequests,
	api.Failed:       http.StatusInternalServerError,
	api.Unavailable:  http.StatusServiceUnavailable,
	api.Full:         http.StatusInsufficientStorage,
}

// statusError is one for which HTTP has a more exact status than its code's.
type statusError struct {
	error
	status int
}

func (e statusError) Unwrap() error { return e.error }

// ErrorOf returns any error as it travels: its whole text, with the first code found in it.
func ErrorOf(err error) *api.Error {
	code := api.Failed
	if coded, ok := errors.AsType[*api.Error](err); ok {
		code = coded.Code
	} else if _, rejected := errors.AsType[*admin.RejectedError](err); rejected {
		code = api.Invalid
	}
	return &api.Error{Code: code, Message: err.Error()}
}

// Fail answers with an error.
func Fail(w http.ResponseWriter, err error) {
	failure := ErrorOf(err)
	status := cmp.Or(statuses[failure.Code], http.StatusInternalServerError)
	if exact, ok := errors.AsType[statusError](err); ok {
		status = exact.status
	}
	switch failure.Code {
	case api.Unauthorized:
		w.Header().Set("WWW-Authenticate", "Bearer")
	case api.TooMany:
		w.Header().Set("Retry-After", "1")
	}
	_ = answer(w, status, failure) // Two strings always encode.
}

// answer writes nothing if it fails.
func answer[Body any](w http.ResponseWriter, status int, body Body) error {
	data, err := json.Marshal(withEmptyLists(reflect.ValueOf(body)).Interface())
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(len(data)+1))
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(status)
	_, _ = w.Write(append(data, '\n')) // It fails only if the client has gone.
	return nil
}

// withEmptyLists returns a copy in which no slice is nil, so that clients never find null for a list.
func withEmptyLists(v reflect.Value) reflect.Value {
	switch {
	case v.Kind() == reflect.Slice && (v.IsNil() || v.Type().Elem().Kind() == reflect.Struct):
		list := reflect.MakeSlice(v.Type(), v.Len(), v.Len())
		for i := range v.Len() {
			list.Index(i).Set(withEmptyLists(v.Index(i)))
		}
		return list
	case v.Kind() == reflect.Struct:
		object := reflect.New(v.Type()).Elem()
		object.Set(v)
		for i := range v.NumField() {
			if object.Field(i).CanSet() {
				object.Field(i).Set(withEmptyLists(v.Field(i)))
			}
		}
		return object
	}
	return v
}

// readBody takes exactly one object with no unknown field. A route without a body takes {} too.
func readBody[In any](r *http.Request, in *In) error {
	data, err := io.ReadAll(io.LimitReader(r.Body, maxBody+1))
	switch {
	case err != nil:
		return api.Invalid.Errorf("the request is incomplete: %v", err)
	case len(data) > maxBody:
		return statusError{api.Invalid.Errorf("a request has at most %d bytes", maxBody), http.StatusRequestEntityTooLarge}
	}
	data = bytes.TrimSpace(data)
	if _, bodiless := any(in).(*none); bodiless && len(data) == 0 {
		return nil
	}
	if !bytes.HasPrefix(data, []byte("{")) {
		return api.Invalid.Errorf("the request must be a JSON object")
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	err = decoder.Decode(in)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return api.Invalid.Errorf("the field %s cannot be a JSON %s; GET /v1/openapi.json has its type", wrong.Field, clip(wrong.Value, 100))
	}
	switch {
	case err != nil:
		return api.Invalid.Errorf("the request is not understood: %s", clip(strings.TrimPrefix(err.Error(), "json: "), 200))
	case decoder.InputOffset() < int64(len(data)):
		return api.Invalid.Errorf("the request goes on after its JSON object")
	}
	return nil
}

// clip shortens a text to about this many bytes.
func clip(text string, most int) string {
	if len(text) <= most {
		return text
	}
	return strings.ToValidUTF8(text[:most], "") + "..."
}
