// Package handover runs `srptd upgrade` under real hosts, and kills either process at each of its steps.
//
// Its tests build with the tag "guest", and need a guest whose clock counts instructions,
// so that this machine's load cannot move the pauses that they time.
package handover
