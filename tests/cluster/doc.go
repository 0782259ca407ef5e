// Package cluster tests a pair of machines under Pacemaker, and its OCF agent.
//
// TestCluster builds with the tag "guest" and runs on the host. It boots two storage machines and a
// host, sets them up from the text of docs/failover.md, and is their network and their power supply.
// The same test binary runs in each guest: it takes commands on a storage machine, and on the host it
// does I/O and brings the failures about.
package cluster
