package text

import (
	"encoding/binary"
	"strings"
	"testing"
	"unicode"
	"unicode/utf16"

	"pgregory.net/rapid"
)

func TestDecodeUndoesEveryMarkedEncoding(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := "a" + strings.ReplaceAll(rapid.String().Draw(t, "text"), "\r", "")
		saved := "\ufeff" + strings.ReplaceAll(want, "\n", rapid.SampledFrom([]string{"\n", "\r\n", "\r"}).Draw(t, "line end"))
		little, _ := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune(saved)))
		big, _ := binary.Append(nil, binary.BigEndian, utf16.Encode([]rune(saved)))
		for _, file := range [][]byte{[]byte(want), []byte(saved), little, big} {
			if got := Decode(file); got != want {
				t.Fatalf("%q gave %q", file, got)
			}
		}
	})
}

func TestDecodeGuessesNothingAndDropsNothing(t *testing.T) {
	for file, want := range map[string]string{
		"":                           "",
		"a":                          "a",
		"a\x00b\x00":                 "a\x00b\x00",
		"/caf\xe9":                   "/caf\xe9",
		"\ufeff/caf\xe9":             "/caf\xe9",
		"\ufeff\ufeffa":              "a",
		"\xff\xfea\x00b":             "a\ufffd",
		"\xff\xfe\x00\xd8a\x00b\x00": "\ufffdab",
	} {
		if got := Decode([]byte(file)); got != want {
			t.Errorf("%q gave %q, want %q", file, got, want)
		}
	}
}

func TestPrintable(t *testing.T) {
	if got, want := Printable("é 'a'\n\x1b[2J\u202e\xff"), `é 'a'\n\x1b[2J\u202e`+"\ufffd"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	rapid.Check(t, func(t *rapid.T) {
		got := Printable(string(rapid.SliceOf(rapid.Byte()).Draw(t, "bytes")))
		if strings.TrimFunc(got, unicode.IsPrint) != "" || Printable(got) != got {
			t.Fatalf("got %q", got)
		}
	})
}
