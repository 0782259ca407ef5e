//go:build !rbd

package pool

import "fmt"

func newCeph(string, Options) (driver, error) {
	return nil, fmt.Errorf("%w: this srptd was built without Ceph; install the package srptd-ceph", ErrUnsupported)
}
