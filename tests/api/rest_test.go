package api

import (
	"encoding/json"
	"os"
	"strings"
	"testing"
)

// restAPI lists the routes, parameters, fields and values in the OpenAPI document, which its own test holds to the code.
func restAPI(t *testing.T) (lines []string) {
	var document struct {
		Paths map[string]map[string]struct {
			Parameters []struct{ Name, In string }
			Security   []json.RawMessage
		}
		Components struct {
			Schemas map[string]struct{ Properties map[string]schema }
		}
	}
	text, err := os.ReadFile(root + "/docs/openapi.json")
	must(t, err)
	must(t, json.Unmarshal(text, &document))
	for path, methods := range document.Paths {
		for method, operation := range methods {
			route := "route " + strings.ToUpper(method) + " " + path
			lines = append(lines, route)
			if operation.Security != nil {
				lines = append(lines, route+" over TCP")
			}
			for _, p := range operation.Parameters {
				if p.In == "query" {
					lines = append(lines, route+" ?"+p.Name)
				}
			}
		}
	}
	for name, object := range document.Components.Schemas {
		for field, shape := range object.Properties {
			lines = append(lines, "json api."+name+"."+field+" "+shape.String())
			for _, value := range shape.Enum {
				lines = append(lines, "value api."+name+"."+field+" "+value)
			}
		}
	}
	return lines
}

type schema struct {
	Type  string
	Ref   string `json:"$ref"`
	Enum  []string
	Items *schema
	AllOf []schema
}

func (s schema) String() string {
	switch {
	case s.Items != nil:
		return "[]" + s.Items.String()
	case s.AllOf != nil:
		return s.AllOf[0].String()
	}
	return s.Type + strings.TrimPrefix(s.Ref, "#/components/schemas/")
}
