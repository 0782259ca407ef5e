package config

import (
	"errors"
	"fmt"
)

const hostsChoice = "host"

// parseTypeOfService reads the byte of the IP header: the DSCP, then two bits for ECN.
func parseTypeOfService(text string) (int, error) {
	const ecnBits, congested = 0b11, 0b11
	if fold(text) == hostsChoice {
		return 0, nil
	}
	value, err := between(1, 255)(text)
	switch {
	case err != nil:
		return 0, errors.New(`give 4 times the DSCP, plus 2 for ECN, such as 106 for DSCP 26; or "host"`)
	case value&ecnBits == congested:
		return 0, fmt.Errorf("%d would mark every packet as congested; DSCP %d with ECN is %d", value, value>>2, value-1)
	}
	return value, nil
}
