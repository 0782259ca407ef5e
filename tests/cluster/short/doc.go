// Package short is the test of an active and standby pair that needs no cluster manager: two daemons over
// the same storage and a multipath host, all in one guest. It builds with the tag "guest".
package short
