//go:build !race

package baton

func raceRelease(*Baton) {}
func raceAcquire(*Baton) {}
