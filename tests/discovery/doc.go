// Package discovery tests Device Management on an InfiniBand subnet that ibsim
// simulates and opensm manages. The tests run on the host, without root, and
// have the guest build tag because they need those programs. The test of
// srptd-dkms, under the tag dkms, runs the same subnet inside a guest.
package discovery
