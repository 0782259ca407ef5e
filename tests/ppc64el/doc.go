// Package ppc64el does srptd's main job on a kernel with pages of 64 KiB.
// `make test-ppc64el` runs it in an emulated POWER machine.
package ppc64el
