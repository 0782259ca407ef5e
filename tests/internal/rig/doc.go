// Package rig has the guest helpers that the crash, power and hang tests share. It
// builds with the tag "guest".
package rig
