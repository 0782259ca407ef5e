package rest

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/testing/doctest"
	"github.com/srptd/srptd/internal/testing/fakeapi"
)

var (
	root   = api.Caller{Name: "uid 0"}
	writer = api.Caller{Name: "token w", Grant: &api.Grant{Owner: "w", Pools: []string{"p"}, Quota: 1}}
	reader = api.Caller{Name: "token r", Grant: &api.Grant{Owner: "r", ReadOnly: true}}
)

func serverOf(fake *fakeapi.Service) *Server { return NewServer(Backend{Service: fake, Keys: fake}) }

func clientOf(fake *fakeapi.Service) *Client {
	server := serverOf(fake)
	return NewClient(func(r *http.Request) (*http.Response, error) {
		w := httptest.NewRecorder()
		server.Serve(w, httptest.NewRequest(r.Method, r.URL.String(), r.Body), root)
		return w.Result(), nil
	})
}

// ask takes a request like "POST /v1/disks {}".
func ask(fake *fakeapi.Service, by api.Caller, request string) *httptest.ResponseRecorder {
	words := append(strings.SplitN(request, " ", 3), "")
	w := httptest.NewRecorder()
	serverOf(fake).Serve(w, httptest.NewRequest(words[0], words[1], strings.NewReader(words[2])), by)
	return w
}

// fill gives every field that travels a value that is not zero.
func fill(t *rapid.T, v reflect.Value) {
	switch v.Kind() {
	case reflect.String:
		v.SetString(rapid.OneOf(rapid.StringMatching(`[aé.%?#&=+@: "{}]{1,6}`), rapid.SampledFrom([]string{".", "..", "%2e", "move"})).Draw(t, "text"))
	case reflect.Bool:
		v.SetBool(rapid.Bool().Draw(t, "flag"))
	case reflect.Int, reflect.Int64:
		v.SetInt(rapid.Int64().Draw(t, "number"))
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(t, v.Elem())
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fill(t, v.Index(0))
	case reflect.Struct:
		for field, value := range v.Fields() {
			if field.IsExported() && field.Tag.Get("json") != "-" {
				fill(t, value)
			}
		}
	}
}

// It goes by the interfaces, so that a method or field that no route carries is noticed.
func TestEveryCallArrivesAsItWasMadeAndItsAnswerReturns(t *testing.T) {
	methods := slices.AppendSeq(slices.Collect(reflect.TypeFor[api.Service]().Methods()), reflect.TypeFor[api.Tokens]().Methods())
	rapid.Check(t, func(rt *rapid.T) {
		for _, method := range methods {
			args := []reflect.Value{reflect.ValueOf(t.Context()), reflect.ValueOf(root)}
			for i := 2; i < method.Type.NumIn(); i++ {
				args = append(args, reflect.New(method.Type.In(i)).Elem())
				fill(rt, args[i])
			}
			answer := reflect.New(method.Type.Out(0)).Elem()
			fill(rt, answer)
			fake := &fakeapi.Service{Answer: func(string) any { return answer.Interface() }}
			reflect.ValueOf(fake).MethodByName(method.Name).Call(args)
			want := fake.Calls()
			results := reflect.ValueOf(clientOf(fake)).MethodByName(method.Name).Call(args)
			if got := fake.Calls(); !slices.Equal(got, want) {
				rt.Fatalf("got %s, want %s (%v)", got, want, results[len(results)-1])
			}
			if !reflect.DeepEqual(results[0].Interface(), answer.Interface()) || !results[len(results)-1].IsNil() {
				rt.Fatalf("%s answers %+v, %v; want %+v", method.Name, results[0], results[len(results)-1], answer)
			}
		}
	})
}

func TestErrorsKeepTheirCodes(t *testing.T) {
	for _, c := range []struct {
		err    error
		code   api.Code
		status int
	}{
		{api.Invalid.Errorf("x"), api.Invalid, 400}, {api.Forbidden.Errorf("x"), api.Forbidden, 403}, {api.NotFound.Errorf("x"), api.NotFound, 404},
		{fmt.Errorf("disk a: %w", api.Conflict.Errorf("x")), api.Conflict, 409}, {api.Unavailable.Errorf("x"), api.Unavailable, 503},
		{api.Full.Errorf("x"), api.Full, 507}, {errors.New("x"), api.Failed, 500}, {admin.Reject("x"), api.Invalid, 400},
	} {
		fake := &fakeapi.Service{Answer: func(string) any { return c.err }}
		_, err := clientOf(fake).Disks(t.Context(), root)
		if status := ask(fake, root, "GET /v1/disks").Code; status != c.status || !reflect.DeepEqual(err, c.code.Errorf("%v", c.err)) {
			t.Errorf("%#v travels as %d and %#v", c.err, status, err)
		}
	}
}

func TestBadRequestsReachNothing(t *testing.T) {
	for request, want := range map[string]string{
		"POST /v1/disks":                                 "400 must be a JSON object",
		"POST /v1/disks null":                            "400 must be a JSON object",
		`POST /v1/disks {"name":"a"`:                     "400 not understood",
		`POST /v1/disks {"name":"a"} {"name":"b"}`:       "400 goes on after",
		`POST /v1/disks {"size":1}`:                      "400 unknown field",
		`POST /v1/disks {"size_bytes":"10GiB"}`:          "400 size_bytes cannot be a JSON string",
		`POST /v1/tokens {"name":"a","Owner":"w"}`:       "400 unknown field",
		`DELETE /v1/disks/a {"snapshots":true}`:          "400 unknown field",
		"DELETE /v1/disks/a?snapshot=true":               "400 has no parameter",
		"DELETE /v1/disks/a?snapshots=no":                "400 true or false",
		"DELETE /v1/disks/a?disk=b":                      "400 has no parameter",
		"GET /v1/snapshots?disk=":                        "400 not empty",
		"GET /v1/snapshots?disk=a&disk=b":                "400 takes one",
		"POST /v1/disks/a/import?block_size=4k":          "400 whole number",
		"DELETE /v1/disks//move":                         "400 no route",
		"DELETE /v1/disks/a/move/..":                     "400 no route",
		"DELETE /v1/disks/":                              "400 no route",
		"HEAD /v1/snapshots/a/b/export":                  "405 takes only GET",
		"DELETE /v1/disks":                               "405 takes only GET and POST",
		"GET /v1/disks/" + strings.Repeat("a", 65):       "400 at most 64 bytes",
		"POST /v1/disks {" + strings.Repeat(" ", 64<<10): "413 at most 65536 bytes",
	} {
		fake := new(fakeapi.Service)
		w := ask(fake, root, request)
		status, reason, _ := strings.Cut(want, " ")
		if calls := fake.Calls(); fmt.Sprint(w.Code) != status || !strings.Contains(w.Body.String(), reason) || calls != nil {
			t.Errorf("%.70s gives %d %s and the calls %q, want %s", request, w.Code, w.Body, calls, want)
		}
	}
}

func TestTokensReachOnlyTheAllowList(t *testing.T) {
	reached := func(by api.Caller) (ids []string) {
		for _, route := range routes {
			fake := new(fakeapi.Service)
			w := ask(fake, by, route.method+" "+wildcard.ReplaceAllString(route.path, "a")+" {}")
			if w.Code != http.StatusForbidden || fake.Calls() != nil {
				ids = append(ids, route.id)
			}
		}
		return ids
	}
	if got, want := strings.Join(reached(reader), " "), "listPools listDisks showDisk listSnapshots listHosts showDocument"; got != want {
		t.Errorf("a read-only token reaches %s", got)
	}
	allowed := reached(writer)
	rest := slices.DeleteFunc(reached(root), func(id string) bool { return slices.Contains(allowed, id) })
	if got, want := strings.Join(rest, " "), "forgetGateway forgetDisk importDisk exportSnapshot listTokens createToken updateToken rotateToken revokeToken"; got != want {
		t.Errorf("only the socket reaches %s", got)
	}
	for _, request := range []string{
		`POST /v1/disks {"name":"a","path":"/a"}`, `POST /v1/disks/a/move {"PATH":"/a"}`, "POST /v1/reload {}", "POST /v1/disk {}", "GET /v1/status", "GET /debug/pprof/",
	} {
		fake := new(fakeapi.Service)
		if w := ask(fake, writer, request); w.Code != http.StatusForbidden || fake.Calls() != nil {
			t.Errorf("%s gives %d %s", request, w.Code, w.Body)
		}
	}
}

func TestTheSocketsOtherRoutesAreLeftAlone(t *testing.T) {
	for path, want := range map[string]bool{"/v1/disk": false, "/v1/status": false, "/debug/pprof/": false, "/v1/disks": true, "/v1/disks/a/b/c": true} {
		if Owns(httptest.NewRequest(http.MethodPost, path, nil)) != want {
			t.Errorf("Owns(%s) is not %t", path, want)
		}
	}
}

func TestListsAreNeverNull(t *testing.T) {
	disks := []api.Disk{{Name: "a"}}
	fake := &fakeapi.Service{Answer: func(string) any { return disks }}
	for request, want := range map[string]string{"GET /v1/disks": `"maps":[],"snapshots":[]`, "GET /v1/hosts": `{"hosts":[]}`, "POST /v1/maps {}": `"logins":[]`} {
		if got := ask(fake, root, request).Body.String(); !strings.Contains(got, want) {
			t.Errorf("%s gives %s", request, got)
		}
	}
	if disks[0].Maps != nil {
		t.Error("the service's own value was changed")
	}
}

func TestAnOlderDaemonIsRecognized(t *testing.T) {
	client := NewClient(func(r *http.Request) (*http.Response, error) {
		w := httptest.NewRecorder()
		admin.Handler(admin.NewClient("")).ServeHTTP(w, r)
		return w.Result(), nil
	})
	if _, err := client.DeleteDisk(t.Context(), root, "a", false); err == nil || ErrorOf(err).Code != api.Failed || !strings.Contains(err.Error(), "older") {
		t.Errorf("got %v", err)
	}
}

func TestTheManualListsEveryRoute(t *testing.T) {
	page := doctest.Read(t, "../../../docs/api.md").Prose
	for _, route := range routes {
		_, row, found := strings.Cut(page, "\n| `"+route.method+" "+route.path+"` |")
		row, _, _ = strings.Cut(row, "\n")
		if !found || strings.HasSuffix(row, "| yes |") != route.overTCP {
			t.Errorf("%s %s has the row %q", route.method, route.path, row)
		}
	}
	for code, status := range statuses {
		if !strings.Contains(page, fmt.Sprintf("| `%s` | %d |", code, status)) {
			t.Errorf("the page lacks the code %s", code)
		}
	}
}

func FuzzRequests(f *testing.F) {
	for _, route := range routes {
		f.Add(route.method, wildcard.ReplaceAllString(route.path, "a%2Fb")+"?snapshots=true", `{"name":"a"}`)
		f.Add(route.method, route.path, `{}`)
	}
	f.Fuzz(func(t *testing.T, method, target, body string) {
		r, err := http.NewRequestWithContext(t.Context(), method, "http://srptd"+target, strings.NewReader(body))
		if err != nil {
			return
		}
		w, fake := httptest.NewRecorder(), new(fakeapi.Service)
		serverOf(fake).Serve(w, r, reader)
		if !json.Valid(w.Body.Bytes()) {
			t.Errorf("the answer is %d %q", w.Code, w.Body)
		}
		for _, call := range fake.Calls() {
			if name, _, _ := strings.Cut(call, " "); !slices.Contains([]string{"Pools", "Disks", "Disk", "Snapshots", "Hosts"}, name) {
				t.Errorf("a read-only token has called %s", call)
			}
		}
	})
}
