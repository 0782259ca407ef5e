// Package dm implements both sides of InfiniBand Device Management, by which
// hosts find SRP targets: an [Agent] that describes a target to the subnet, and
// [Discover], which lists the targets of a subnet.
//
// Userspace cannot set a port's IsDeviceManagementSupported bit. Windows and
// Discover ask every channel adapter and so find an Agent; srp_daemon and
// ibsrpdm ask only ports with the bit, which an Agent has the optional kernel
// module srptd_dm set.
package dm
