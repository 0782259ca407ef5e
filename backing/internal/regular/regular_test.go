package regular

import (
	"testing"

	"golang.org/x/sys/unix"
)

func TestDirectBlock(t *testing.T) {
	const old, both = unix.STATX_DIOALIGN, unix.STATX_DIOALIGN | unix.STATX_DIO_READ_ALIGN
	for name, c := range map[string]struct {
		st   unix.Statx_t
		want int
	}{
		"not reported":     {unix.Statx_t{}, 4096},
		"no direct I/O":    {unix.Statx_t{Mask: old}, 4096},
		"512-byte sectors": {unix.Statx_t{Mask: old, Dio_mem_align: 4, Dio_offset_align: 512}, 512},
		"4K sectors":       {unix.Statx_t{Mask: both, Dio_mem_align: 512, Dio_offset_align: 4096, Dio_read_offset_align: 4096}, 4096},
		"reads as writes":  {unix.Statx_t{Mask: both, Dio_mem_align: 512, Dio_offset_align: 4096}, 4096},
		"XFS with reflink": {unix.Statx_t{Mask: both, Dio_mem_align: 512, Dio_offset_align: 4096, Dio_read_offset_align: 512}, 512},
	} {
		if got := directBlockOf(&c.st); got != c.want {
			t.Errorf("%s: %d, want %d", name, got, c.want)
		}
	}
}
