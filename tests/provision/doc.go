// Package provision tests managed disks as an operator uses them: the real daemon and its commands,
// the kernel's initiator, and pools of each kind. Its tests run in a guest; see "make test-provision".
package provision
