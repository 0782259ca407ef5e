// Package host plays a Linux host of an active and standby pair, inside a guest. It builds with the tag "guest".
package host
