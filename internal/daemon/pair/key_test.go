package pair

import (
	"crypto/tls"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const secret = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFG="

func TestKeyFile(t *testing.T) {
	inUTF16 := "\xff\xfe" + strings.Join(strings.Split(secret+"\r\n", ""), "\x00") + "\x00"
	for _, c := range []struct {
		content string
		mode    os.FileMode
		refusal string
	}{
		{secret, 0o600, ""}, {secret + "\n", 0o400, ""}, {secret + "\r\n", 0o640, ""}, {"\ufeff" + secret + "\r\n\r\n", 0o600, ""}, {inUTF16, 0o600, ""},
		{secret, 0o644, "chmod 600"}, {secret, 0o602, "chmod 600"}, {"", 0o600, "has 0 characters"},
		{secret[:31] + "\n\n", 0o600, "has 31 characters"}, {strings.Repeat(secret, 100), 0o600, "the right file"},
	} {
		path := filepath.Join(t.TempDir(), "key")
		if err := errors.Join(os.WriteFile(path, []byte(c.content), 0o600), os.Chmod(path, c.mode)); err != nil {
			t.Fatal(err)
		}
		got, err := ReadKey(path)
		if c.refusal == "" && got != secret || c.refusal != "" && (err == nil || !strings.Contains(err.Error(), c.refusal) || strings.Contains(err.Error(), secret[:16])) {
			t.Errorf("%.50q with mode %o gives %q, %v", c.content, c.mode, got, err)
		}
	}
	for path, refusal := range map[string]string{t.TempDir(): "not a regular file", filepath.Join(t.TempDir(), "none"): "does not exist"} {
		if _, err := ReadKey(path); err == nil || !strings.Contains(err.Error(), refusal) || !strings.Contains(err.Error(), path) {
			t.Errorf("%s gives %v", path, err)
		}
	}
}

// Each end must check for itself, whatever the other is content with.
func TestEachEndOfTheLinkRefusesAnotherKey(t *testing.T) {
	config := func(secret string, checks bool) *tls.Config {
		c, err := tlsConfig(secret)
		if err != nil {
			t.Fatal(err)
		}
		if !checks {
			c.VerifyConnection = nil
		}
		return c
	}
	shake := func(server, client *tls.Config) (serverErr, clientErr error) {
		listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		defer listener.Close()
		served := make(chan error, 1)
		go func() {
			conn, err := listener.Accept()
			if err == nil {
				defer conn.Close()
				err = tls.Server(conn, server).HandshakeContext(t.Context())
			}
			served <- err
		}()
		conn, clientErr := (&tls.Dialer{Config: client}).DialContext(t.Context(), "tcp", listener.Addr().String())
		if clientErr == nil {
			defer conn.Close()
		}
		return <-served, clientErr
	}
	own, other, none := config(secret, true), config(secret+"x", false), config(secret, false)
	none.Certificates = nil
	if serverErr, clientErr := shake(own, config(secret, true)); serverErr != nil || clientErr != nil {
		t.Errorf("the same key gives %v and %v", serverErr, clientErr)
	}
	if err, _ := shake(own, other); !errors.Is(err, errOtherKey) {
		t.Errorf("a client with another key gives %v", err)
	}
	if err, _ := shake(own, none); err == nil {
		t.Error("a client without a key is accepted")
	}
	if _, err := shake(other, own); !errors.Is(err, errOtherKey) {
		t.Errorf("a server with another key gives %v", err)
	}
}
