package backing_test

import (
	"math/rand/v2"
	"testing"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/testing/storeio"
)

// BenchmarkFile runs random 4 KiB requests in batches of 32.
func BenchmarkFile(b *testing.B) {
	const size, depth = 64 * mib, 32
	for _, kind := range []struct {
		name   string
		dir    func(testing.TB) string
		direct backing.DirectMode
	}{{"tmpfs", memoryDir, backing.DirectOff}, {"buffered", diskDir, backing.DirectOff}, {"direct", diskDir, backing.DirectOn}} {
		s := open(b, image(b, kind.dir(b), size), backing.Options{Direct: kind.direct})
		for _, job := range []struct {
			name    string
			op      backing.Op
			durable bool
		}{{"read", backing.OpRead, false}, {"write", backing.OpWrite, false}, {"durable", backing.OpWrite, true}} {
			b.Run(kind.name+"/"+job.name, func(b *testing.B) {
				d, data := driver(b, 1, storeio.Served), storeio.Aligned(b, depth*page)
				must(b, d.Do(s, &backing.Request{Op: backing.OpFlush}))
				requests := make([]backing.Request, depth)
				b.ReportAllocs()
				for i := 0; b.Loop(); i = (i + 1) % depth {
					if i == 0 {
						d.Wait()
					}
					r := &requests[i]
					if r.Err != nil {
						b.Fatal(r.Err)
					}
					r.Op, r.Durable, r.Offset, r.Data = job.op, job.durable, rand.Int64N(size/page)*page, data[i*page:][:page]
					d.Start(s, 0, r)
				}
				d.Wait()
			})
		}
	}
}
