// Package srp is an SRP target: logins, nexuses, channels, credits and data
// transfer, between a fabric and a SCSI device server.
//
// Two kinds of thread do the work. One control loop handles logins and everything
// else that may call into a driver and wait. Pollers run the commands. Neither
// touches the other's state: it posts a function to the other's mailbox instead.
//
// A file's name says which thread runs its code and owns its types: control_*.go the
// control loop, and poller_*.go a poller. A function literal that is posted runs on
// the thread that receives it. The other files hold what any goroutine may use.
//
// Three things have a half on each side:
//
//	control loop    poller
//	connection      channel
//	pollerRecord    poller
//	queueSet        queueSet, with its fields in two groups
package srp
