package backing_test

import (
	"fmt"
	"log"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/srptd/srptd/backing"
)

// meter counts the bytes that are written to a store.
type meter struct {
	backing.Wrapper
	written atomic.Int64
}

func newMeter(inner backing.Store) *meter {
	// A meter only watches, so it is Verbatim. A wrapper that encrypts would not be.
	return &meter{Wrapper: backing.Wrapper{Store: inner, Verbatim: true}}
}

func (m *meter) Submit(q *backing.Queue, r *backing.Request) bool {
	if r.Op == backing.OpWrite {
		m.written.Add(int64(len(r.Data)))
	}
	return m.Wrapper.Submit(q, r)
}

// A wrapper overrides one method, and keeps everything else that the store inside can do.
func ExampleWrapper() {
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	file, err := backing.Open(filepath.Join(dir, "disk.img"), backing.Options{CreateSize: 1 << 20})
	if err != nil {
		log.Fatal(err)
	}
	var store backing.Store = newMeter(file)

	info, err := backing.Grow(store, 2<<20)
	fmt.Println(info.Size, err)
	fmt.Println(do(store, backing.Request{Op: backing.OpWrite, Offset: 1 << 20, Data: make([]byte, 4096)}))
	if m, ok := backing.As[*meter](store); ok {
		fmt.Println(m.written.Load(), "bytes written")
	}
	fmt.Println(store.Close(), os.RemoveAll(dir))
	// Output:
	// 2097152 <nil>
	// <nil>
	// 4096 bytes written
	// <nil> <nil>
}
