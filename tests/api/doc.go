// Package api holds srptd to its promises. apidiff compares the Go API with that of
// the released commit, and testdata/api.txt lists every other name that a script or
// a configuration outside this repository may rely on.
package api
