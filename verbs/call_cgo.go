//go:build go1.27 || plaincgo

package verbs

/*
#cgo noescape glue_run
#cgo nocallback glue_run
#include "glue.h"
*/
import "C"

import "unsafe"

// run calls a C function of the data path.
func run(function unsafe.Pointer, c *call) C.int {
	return C.glue_run((*C.glue_function)(function), c.queue, (*C.char)(c.batch), c.count, c.how)
}
