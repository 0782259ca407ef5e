package remote

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/text"
)

const maxPEM = 1 << 20

// CheckCertificate returns a *config.Error if the [api] table names files that it could not start with.
func CheckCertificate(cfg *config.Config) error {
	_, err := readCertificate(cfg)
	return err
}

// readCertificate returns nil without an [api] table.
func readCertificate(cfg *config.Config) (*tls.Certificate, error) {
	if cfg.API.Listen == "" {
		return nil, nil
	}
	fail := func(format string, args ...any) error {
		problem := config.Problem{Message: text.Printable(fmt.Sprintf(format, args...))}
		if len(cfg.Files) > 0 {
			problem.Pos.File = cfg.Files[0]
		}
		return &admin.RejectedError{Err: &config.Error{Problems: []config.Problem{problem}}}
	}
	chain, err := readPEM(cfg.API.Certificate, false)
	if err != nil {
		return nil, fail("the API's certificate %s: %v", cfg.API.Certificate, err)
	}
	key, err := readPEM(cfg.API.Key, true)
	if err != nil {
		return nil, fail("the API's key %s: %v", cfg.API.Key, err)
	}
	certificate, err := tls.X509KeyPair(chain, key)
	if err != nil {
		return nil, fail("the API's certificate %s and key %s: %v; they must be PEM files that belong together, and the key not encrypted", cfg.API.Certificate, cfg.API.Key, err)
	}
	return &certificate, nil
}

func readPEM(path string, secret bool) ([]byte, error) {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, errors.New("it does not exist")
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular() || info.Size() > maxPEM:
		return nil, errors.New("it is not a regular file of at most 1 MiB")
	case secret && info.Mode().Perm()&0o007 != 0:
		return nil, fmt.Errorf("every user has access to it (mode %03o); run chmod 600 on it", info.Mode().Perm())
	}
	data, err := os.ReadFile(path)
	return []byte(text.Decode(data)), err
}
