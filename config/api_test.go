package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestTheAPIIsNeverOfferedWithoutTLS(t *testing.T) {
	const files = "certificate = '/c.pem'\nkey = '/k.pem'\n"
	if got := mustParse(t, "[api]\nlisten = ':9556'\n"+files).API; got != (API{":9556", "/c.pem", "/k.pem"}) {
		t.Errorf("got %+v", got)
	}
	for text, want := range map[string]string{
		"[api]\nlisten = ':9556'\n":                            `"certificate" is missing in [api]`,
		"[api]\nlisten = ':9556'\ncertificate = '/c'":          `"key" is missing in [api]`,
		"[api]\nlisten = ':9556'\ncertificate = 'c'\nkey='/k'": "not an absolute path",
		"[api]\nlisten = '9556'\n" + files:                     "not an address and port",
		"[api]\nlisten = ''\n" + files:                         "not an address and port",
		"api = ':9556'":                                        "write [api]",
	} {
		file := filepath.Join(t.TempDir(), "srptd.toml")
		if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := Load(file); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v, want %q", text, err, want)
		}
	}
}
