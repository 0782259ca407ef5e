// Package upgrade has the released srptd and today's take turns on the same state
// directory, stores and Ceph image, in a guest. It needs the build tags guest and rbd.
package upgrade
