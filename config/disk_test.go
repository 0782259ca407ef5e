package config

import (
	"fmt"
	"testing"
)

const plainDisk = "[[disk]]\nname='d'\npath='/d'\n"

func TestPhysicalBlockSizes(t *testing.T) {
	expect(t, parsePhysicalBlockSize, "%d", map[string]string{
		"512": "512", "512B": "512", "4096": "4096", "4096b": "4096", "4K": "4096", " 4 KiB": "4096", "16384": "16384", "1M": "1048576", //nolint:gocritic // The spaces are under test.
		"0": "!power of two", "256": "!power of two", "12KiB": "!power of two", "2MiB": "!power of two", "4KB": "!power of two", "": "!power of two",
	})
	_, err := Parse("f", []byte(plainDisk+"physical_block_size = 512\nblock_size = 4096"))
	wantProblems(t, err, "f:4|less than the block_size")
}

func TestFormats(t *testing.T) {
	expect(t, parseFormat, "%v", map[string]string{
		"auto": "false", " RAW ": "true", "QCOW2": "!qemu-img convert -f qcow2 -O raw", "vhd": "!-f vpc", "rw": "!not one of auto, raw", //nolint:gocritic // The spaces are under test.
	})
	c, err := (&Flags{Paths: []string{"/a"}, Format: "raw"}).Config()
	if err != nil || !c.Disks[0].Raw {
		t.Errorf("got %+v, %v", c, err)
	}
	_, err = (&Flags{Paths: []string{"/a"}, Format: "vmdk"}).Config()
	wantProblems(t, err, "--format|must be converted")
}

func TestFormatPhysicalBlockAndKeptReservationsReachTheDiff(t *testing.T) {
	next := mustParse(t, plainDisk+"format='raw'\nphysical_block_size='16KiB'\nkeep_reservations=true")
	got := fmt.Sprint(Diff(mustParse(t, plainDisk), next))
	want := "[disk d: physical_block_size changes from unset to 16384 (needs a restart) " +
		"disk d: format changes from auto to raw disk d: keep_reservations changes from false to true]"
	if got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}
