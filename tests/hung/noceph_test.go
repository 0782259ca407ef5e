//go:build guest && !rbd

package hung

var cephKinds []kind
