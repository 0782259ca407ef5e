package config

import (
	"fmt"
	"strings"
)

// parseSpaceThreshold starts at 10, so that a share such as 0.85 or 1 is not taken for a percentage.
func parseSpaceThreshold(text string) (int, error) {
	if fold(text) == string(Off) {
		return 0, nil
	}
	percent, err := between(10, 99)(strings.TrimSuffix(fold(text), "%"))
	if err != nil {
		return 0, fmt.Errorf(`%q is neither a whole percentage from 10 to 99 nor "off"`, text)
	}
	return percent, nil
}
