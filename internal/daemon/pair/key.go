package pair

import (
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/text"
)

const (
	shortestKey, longestKey = 32, 4096

	makeKey = "make one with `(umask 077; head -c 32 /dev/urandom | base64 >FILE)`, and copy it to the other machine"
)

// ReadKey returns the pair's secret. How an editor ended its lines, or marked its encoding, makes no difference.
func ReadKey(path string) (string, error) {
	secret, err := readKey(path)
	if err != nil {
		return "", fmt.Errorf("the pair's key_file %s: %w", path, err)
	}
	return secret, nil
}

// CheckKey returns a *config.Error for a key that a pair could not start with.
func CheckKey(cfg *config.Config) error {
	if !cfg.Pair.Enabled() {
		return nil
	}
	if _, err := ReadKey(cfg.Pair.KeyFile); err != nil {
		return &config.Error{Problems: []config.Problem{{Pos: config.Position{File: cfg.Files[0]}, Message: text.Printable(err.Error())}}}
	}
	return nil
}

func readKey(path string) (string, error) {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, os.ErrNotExist):
		return "", errors.New("it does not exist; " + makeKey)
	case err != nil:
		return "", err
	case !info.Mode().IsRegular():
		return "", errors.New("it is not a regular file")
	case info.Mode().Perm()&0o007 != 0:
		return "", fmt.Errorf("every user has access to it (mode %03o); run chmod 600 on it", info.Mode().Perm())
	}
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, longestKey+1))
	secret := strings.TrimSpace(text.Decode(data))
	switch {
	case err != nil:
		return "", err
	case len(data) > longestKey:
		return "", fmt.Errorf("it is larger than %d bytes; is this the right file?", longestKey)
	case len(secret) < shortestKey:
		return "", fmt.Errorf("it has %d characters, and a key needs %d; %s", len(secret), shortestKey, makeKey)
	}
	return secret, nil
}

var errOtherKey = errors.New("it has another key; copy key_file from one machine to the other, and run `srptd upgrade` there")

// tlsConfig is for both ends of the link. Each derives the same key pair from the secret,
// and accepts only a peer that proves to have it too.
func tlsConfig(secret string) (*tls.Config, error) {
	seed, err := hkdf.Key(sha256.New, []byte(secret), nil, "srptd pair link 1", ed25519.SeedSize)
	if err != nil {
		return nil, err
	}
	private := ed25519.NewKeyFromSeed(seed)
	public := private.Public().(ed25519.PublicKey)
	certificate, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, public, private)
	if err != nil {
		return nil, err
	}
	return &tls.Config{
		MinVersion:             tls.VersionTLS13,
		Certificates:           []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: private}},
		ClientAuth:             tls.RequireAnyClientCert,
		SessionTicketsDisabled: true,
		// No names, dates or authorities are checked. The pinned key takes their place.
		InsecureSkipVerify: true,
		VerifyConnection: func(s tls.ConnectionState) error {
			if len(s.PeerCertificates) == 0 || !public.Equal(s.PeerCertificates[0].PublicKey) {
				return errOtherKey
			}
			return nil
		},
	}, nil
}
