package stream

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"pgregory.net/rapid"
)

var (
	monday  = Snapshot{"monday", "id1"}
	tuesday = Snapshot{"tuesday", "id2"}
)

// memory is a Target that panics at a change outside it.
type memory []byte

func (m memory) WriteAt(p []byte, offset int64) (int, error) {
	return copy(m[offset:][:len(p):len(m)-int(offset)], p), nil
}

func (m memory) Zero(offset, length int64) error {
	clear(slices.Clip(m)[offset : offset+length])
	return nil
}

func resized(image []byte, size int) memory {
	m := make(memory, size)
	copy(m, image)
	return m
}

func all(image []byte) Diff {
	return Diff{Data: bytes.NewReader(image), Extents: []Extent{{0, int64(len(image))}}}
}

func encode(t rapid.TB, from, to Snapshot, diff Diff) []byte {
	var out bytes.Buffer
	if err := Write(context.Background(), &out, from, to, 4096, diff); err != nil {
		t.Fatal(err)
	}
	return out.Bytes()
}

func verify(stream []byte, limits Limits) (*Verified, error) {
	return Verify(context.Background(), bytes.NewReader(stream), limits)
}

// scribble fills some ranges with one byte each, which is often zero.
func scribble(t *rapid.T, image []byte) (changed []Extent) {
	for range rapid.IntRange(0, 6).Draw(t, "writes") {
		offset := rapid.IntRange(0, len(image)).Draw(t, "offset")
		length := rapid.IntRange(0, len(image)-offset).Draw(t, "length")
		copy(image[offset:], bytes.Repeat([]byte{rapid.ByteRange(0, 2).Draw(t, "byte")}, length))
		changed = append(changed, Extent{int64(offset), int64(length)})
	}
	return changed
}

func TestAppliedStreamEqualsItsSource(t *testing.T) {
	sizes := rapid.OneOf(rapid.IntRange(0, 10*block), rapid.IntRange(0, 10*block), rapid.IntRange(chunk-block, chunk+3*block))
	rapid.Check(t, func(t *rapid.T) {
		old := make([]byte, sizes.Draw(t, "old size"))
		scribble(t, old)
		image := resized(old, sizes.Draw(t, "size"))
		changed := scribble(t, image)
		from, diff, target := monday, all(image), resized(old, len(image))
		switch rapid.SampledFrom([]string{"whole", "listed", "compared"}).Draw(t, "way") {
		case "whole":
			from, target = Snapshot{}, resized(nil, len(image))
		case "listed":
			diff.Extents = changed
		case "compared":
			diff.Base = bytes.NewReader(old)
		}
		stream := encode(t, from, tuesday, diff)
		v, err := verify(stream, Limits{})
		if err != nil {
			t.Fatal(err)
		}
		if want := (Header{from, tuesday, int64(len(image)), 4096}); v.Header != want || !v.HasTrailer {
			t.Fatalf("got %+v, want %+v", v, want)
		}
		if err := v.Apply(t.Context(), bytes.NewReader(stream), target, from); err != nil || !bytes.Equal(target, image) {
			t.Fatalf("the target differs from the source; the error is %v", err)
		}
		var most int64
		for _, e := range changed {
			most += e.Length + 2*block
		}
		if !v.Whole() && v.DataBytes+v.ZeroBytes > most {
			t.Fatalf("%+v for changes of at most %d bytes", v, most)
		}
	})
}

func TestMergeCoversTheSameBytes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		extents := scribble(t, make([]byte, 40))
		merged := Merge(30, extents...)
		for at := range int64(40) {
			covers := func(e Extent) bool { return e.Offset <= at && at < e.End() }
			if slices.ContainsFunc(merged, covers) != (at < 30 && slices.ContainsFunc(extents, covers)) {
				t.Fatalf("%v became %v", extents, merged)
			}
		}
		for i := 1; i < len(merged); i++ {
			if merged[i].Offset <= merged[i-1].End() {
				t.Fatalf("%v is not in order and apart", merged)
			}
		}
	})
}

func le(numbers ...uint64) string {
	var b []byte
	for _, n := range numbers {
		b = binary.LittleEndian.AppendUint64(b, n)
	}
	return string(b)
}

func small(t rapid.TB) []byte {
	image := resized([]byte("hello"), 2*chunk)
	return encode(t, monday, tuesday, Diff{Data: bytes.NewReader(image), Extents: []Extent{{0, 5}, {block, 2*chunk - block}}})
}

// Backups are kept for years, so these bytes must stay readable.
func TestLayout(t *testing.T) {
	want := "rbd diff v1\nf\x06\x00\x00\x00mondayt\x07\x00\x00\x00tuesdays" + le(2*chunk) +
		"w" + le(0, 5) + "hello" + "z" + le(block, 2*chunk-block) + "e" +
		"srptd trailer\n\x01\x00\x00\x00\x03\x00\x00\x00id1\x03\x00\x00\x00id2\x00\x10\x00\x00"
	sum := sha256.Sum256([]byte(want))
	if got := string(small(t)); got != want+string(sum[:]) {
		t.Errorf("got  %q\nwant %q and its checksum", got, want)
	}
}

func TestWholeStreamLeavesOutZeros(t *testing.T) {
	image := make([]byte, 3*chunk)
	image[chunk+1] = 1
	v, err := verify(encode(t, Snapshot{}, monday, all(image)), Limits{})
	if err != nil || v.DataBytes != block || v.ZeroBytes != 0 {
		t.Errorf("got %+v, %v; want one block", v, err)
	}
}

func TestEveryCutAndEveryFlippedBitIsRefused(t *testing.T) {
	stream := small(t)
	for i := range stream {
		if _, err := verify(stream[:i], Limits{}); !errors.Is(err, ErrDamaged) && !errors.Is(err, ErrNoTrailer) {
			t.Errorf("cut at %d: %v", i, err)
		}
		for bit := range 8 {
			flipped := slices.Clone(stream)
			flipped[i] ^= 1 << bit
			if _, err := verify(flipped, Limits{AllowNoTrailer: true}); err == nil {
				t.Errorf("bit %d of byte %d was flipped unnoticed", bit, i)
			}
		}
	}
}

var badStreams = map[string]string{
	"rbd diff v2\n":                                          "version 2",
	"QFI\xfb and so on":                                      "does not start",
	banner + "e":                                             "does not give the disk's size",
	banner + "s" + le(8) + "s" + le(8):                       "repeated",
	banner + "s" + le(1<<63):                                 "too large",
	banner + "s" + le(1<<20+1):                               "too large",
	banner + "t\xff\xff\xff\xff":                             "a name has",
	banner + "f\x00\x00\x00\x00":                             "no name",
	banner + "s" + le(8) + "z" + le(4, 5):                    "outside",
	banner + "s" + le(8) + "w" + le(4, 1<<64-2):              "outside",
	banner + "s" + le(8) + "z" + le(0, 8) + "z" + le(0, 8):   "cover more",
	banner + "s" + le(8) + "z" + le(0, 8) + "s" + le(9):      "not a record of data",
	banner + "s" + le(8) + "e" + banner + "s" + le(8):        "not srptd's trailer",
	banner + "s" + le(8) + "e" + trailerBanner + le(2, 0, 0): "version 2",
}

func TestBadStreamsAreNamed(t *testing.T) {
	cases := maps.Clone(badStreams)
	cases[banner+"s"+le(8)+strings.Repeat("z"+le(0, 0), 70000)] = "too many records"
	cases[string(encode(t, Snapshot{}, monday, all(nil)))+"x"] = "more follows"
	odd := banner + "t\x01\x00\x00\x00as" + le(8) + "e" + trailerBanner + "\x01\x00\x00\x00\x00\x00\x00\x00\x01\x00\x00\x00i\x08\x02\x00\x00"
	sum := sha256.Sum256([]byte(odd))
	cases[odd+string(sum[:])] = "520-byte blocks"
	for stream, want := range cases {
		_, err := verify([]byte(stream), Limits{MaxSize: 1 << 20, AllowNoTrailer: true})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60q: got %v, want %q", stream, err, want)
		}
	}
}

func TestApplyRefusesAnotherBaseOrStream(t *testing.T) {
	image := []byte("new")
	increment, whole := encode(t, monday, tuesday, all(image)), encode(t, Snapshot{}, tuesday, all(image))
	bare, _, _ := bytes.Cut(increment, []byte(trailerBanner))
	for name, c := range map[string]struct {
		verified, applied []byte
		holds             Snapshot
		want              error
		left              string
	}{
		"the same name":       {increment, increment, Snapshot{"monday", "other"}, ErrWrongBase, "old"},
		"a blank disk":        {increment, increment, Snapshot{}, ErrWrongBase, "old"},
		"whole, onto data":    {whole, whole, monday, ErrWrongBase, "old"},
		"bare, another name":  {bare, bare, tuesday, ErrWrongBase, "old"},
		"bare, the same name": {bare, bare, Snapshot{"monday", "other"}, nil, "new"},
		"another header":      {increment, whole, monday, ErrDamaged, "old"},
		"other data":          {increment, encode(t, monday, tuesday, all([]byte("odd"))), monday, ErrDamaged, "odd"},
	} {
		v, err := verify(c.verified, Limits{AllowNoTrailer: true})
		if err != nil {
			t.Fatal(err)
		}
		target := memory("old")
		if err := v.Apply(t.Context(), bytes.NewReader(c.applied), target, c.holds); !errors.Is(err, c.want) || string(target) != c.left {
			t.Errorf("%s: got %v and %q, want %v and %q", name, err, target, c.want, c.left)
		}
	}
}

type shortImage struct{ *bytes.Reader }

func (s shortImage) Size() int64 { return s.Reader.Size() + 1 }

func TestFailuresAreNotHidden(t *testing.T) {
	short := Diff{Data: shortImage{bytes.NewReader([]byte("abc"))}, Extents: []Extent{{0, 4}}}
	if err := Write(t.Context(), io.Discard, monday, tuesday, 512, short); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("an image that ends before its size: %v", err)
	}
	r, w := io.Pipe()
	r.Close()
	if err := Write(t.Context(), w, monday, tuesday, 512, all([]byte("abc"))); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("a closed pipe: %v", err)
	}
	broken := errors.New("broken")
	bare, _, _ := bytes.Cut(small(t), []byte(trailerBanner))
	_, err := Verify(t.Context(), io.MultiReader(bytes.NewReader(bare), iotest.ErrReader(broken)), Limits{AllowNoTrailer: true})
	if !errors.Is(err, broken) {
		t.Errorf("a read that fails where the trailer should be: %v", err)
	}
}

func FuzzVerify(f *testing.F) {
	f.Add(encode(f, monday, tuesday, all([]byte("hello"))))
	f.Add([]byte(banner + "s" + le(8) + "w" + le(1, 2) + "hi" + "z" + le(4, 4) + "e"))
	for stream := range badStreams {
		f.Add([]byte(stream))
	}
	f.Fuzz(func(t *testing.T, stream []byte) {
		v, err := verify(stream, Limits{MaxSize: 1 << 16, AllowNoTrailer: true})
		if err != nil {
			return
		}
		if err := v.Apply(t.Context(), bytes.NewReader(stream), make(memory, v.Size), v.From); err != nil {
			t.Fatalf("verified, but not applied: %v", err)
		}
	})
}
