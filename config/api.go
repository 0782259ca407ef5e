package config

import "fmt"

// API holds the [api] table, which offers the API over TCP, with TLS and tokens.
type API struct {
	// Listen is a host:port for net.Listen, or empty without the table.
	Listen string
	// Certificate and Key are the paths of PEM files.
	Certificate, Key string
}

const inAPI = "in [api]"

func apiKeys(a *API) keys {
	return keys{
		"listen":      one(&a.Listen, parseAPIAddress),
		"certificate": one(&a.Certificate, parseAbsolute),
		"key":         one(&a.Key, parseAbsolute),
	}
}

func (a *API) settings() []setting {
	return []setting{
		{"listen", words(a.Listen, "unset"), false},
		{"certificate", words(a.Certificate, "unset"), false},
		{"key", words(a.Key, "unset"), false},
	}
}

func parseAPIAddress(text string) (string, error) {
	address, err := parseMetrics(text)
	if err != nil || address == "" {
		return "", fmt.Errorf(`%q is not an address and port; write "192.0.2.1:9556", or ":9556" for every address`, text)
	}
	return address, nil
}

func (l *loader) readAPI(v value) {
	if !v.isTable() {
		v.failf("write [api], with one pair of brackets, and give it listen, certificate and key")
		return
	}
	readTable(v, inAPI, apiKeys(&l.config.API), "listen", "certificate", "key")
}
