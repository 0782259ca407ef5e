package config

import (
	"slices"
	"testing"
)

func pairTable(machines string) string {
	return "state_dir = '/vol/state'\n[pair]\nmachines = [" + machines + "]\nkey_file = '/etc/key'\n"
}

func TestPairMachinesMayComeInEitherOrder(t *testing.T) {
	one, other := mustParse(t, pairTable("'192.0.2.1:5560', '192.0.2.2:5560'")), mustParse(t, pairTable("' [::ffff:192.0.2.2]:5560', '192.0.2.1:5560'"))
	if !one.Pair.Enabled() || !slices.Equal(one.Pair.Machines, other.Pair.Machines) || one.Pair.LocalDir != DefaultStateDir {
		t.Errorf("got %+v and %+v", one.Pair, other.Pair)
	}
	if keys := Diff(mustParse(t, "state_dir = '/vol/state'"), one).RestartKeys(); len(keys) != 3 {
		t.Errorf("becoming a pair needs a restart for %v", keys)
	}
}

func TestPairRefusesWhatMakesNoSense(t *testing.T) {
	const ends = "'192.0.2.1:5560', '192.0.2.2:5560'"
	good := pairTable(ends)
	for text, want := range map[string]string{
		pairTable(""):                                                     ":3|two different addresses",
		pairTable("'192.0.2.1:1'"):                                        ":3|two different addresses",
		pairTable("'192.0.2.1:1', '192.0.2.1:1'"):                         ":3|two different addresses",
		pairTable(ends + ", '192.0.2.3:1'"):                               ":3|two different addresses",
		pairTable("'192.0.2.1', '192.0.2.2:1'"):                           ":3|a TCP port",
		pairTable("'0.0.0.0:1', '192.0.2.2:1'"):                           ":3|one machine's IP address",
		pairTable("'storage1:1', '192.0.2.2:1'"):                          ":3|IP address",
		"[pair]\nmachines = [" + ends + "]\nkey_file = '/k'":              ":1|needs state_dir",
		"state_dir = '/v'\n[pair]\nmachines = [" + ends + "]":             `:2|"key_file" is missing`,
		"[[pair]]\nkey_file = '/k'":                                       ":1|one pair of brackets",
		"key_file = '/k'":                                                 ":1|it belongs in [pair]",
		good + "local_dir = '/vol/state/own'":                             ":2|outside it",
		good + "[target]\ngateway = 1":                                    ":2|gateway is for Ceph",
		good + "[[disk]]\nname = 'r'\npath = 'ram:1MiB'":                  ":5|lose its data",
		good + "[[disk]]\nname = 'n'\npath = 'null:1MiB'":                 ":5|only files and block devices",
		good + "[[disk]]\nname = 'c'\npath = 'rbd:pool/image'":            ":5|need no [pair]",
		"state_dir = '/etc'\n" + good[len("state_dir = '/vol/state'\n"):]: ":2|key_file is in state_dir",
	} {
		_, err := Parse("f", []byte(text))
		wantProblems(t, err, want)
	}
}
