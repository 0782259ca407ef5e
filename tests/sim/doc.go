// Package sim runs the real srp and scsi code on the stepped fabric and the faulty
// store. One seed decides everything: the hardware, the hosts, the faults and the
// order in which all of them move. Only one goroutine runs at a time, so a seed
// replays exactly.
//
// docs/reliability.md says what is checked.
package sim
