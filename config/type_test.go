package config

import "testing"

func TestDiskTypes(t *testing.T) {
	const drive = "[[disk]]\ntype='CD-ROM'\n"
	c := mustParse(t, drive+"name='a'\npath='/x.iso'\n"+drive+"name='b'\npath='/x.iso'\n"+drive+"name='empty'\n"+plainDisk+"type='disk'")
	if d := c.Disks[2]; d.Type != TypeCDROM || d.Path != "" || !d.ReadOnly || c.Disks[3].Type != TypeDisk {
		t.Errorf("got %+v", c.Disks)
	}
	for text, want := range map[string]string{
		"[[disk]]\nname='d'\ntype='disk'":                    `f:1|"path" is missing`,
		plainDisk + "type='iso'":                             `f:4|did you mean "cdrom"`,
		plainDisk + "type='tape'":                            "f:4|not one of disk, cdrom, passthrough",
		plainDisk + "type='cdrom'\ncache='writeback'":        "f:5|cache has no meaning",
		drive + "name='d'\npath='ram:1MiB'":                  "f:4|starts with /",
		"[[disk]]\nname='d'\npath='rbd:p/i'\nremovable=true": "f:4|cannot be removable",
	} {
		_, err := Parse("f", []byte(text))
		wantProblems(t, err, want)
	}
}
