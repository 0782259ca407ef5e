// Package rbd is a backing.Store on a Ceph RBD image that several processes use
// at once. It needs librbd and the build tag "rbd", without which it is empty.
//
// Each Store is a Ceph client of its own, so that it can be fenced alone. It caches
// nothing, and a change is on stable media when it completes. A request has no time
// limit, since one that had been sent could still land: it ends when Ceph answers.
//
// While a snapshot of the image is taken, every Store holds back its changes, so the
// snapshot is what a power cut at one moment would have left.
package rbd
