package doctor

import (
	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/host/addtarget"
)

// Defaults returns the configuration to check for when there is no file. If a
// daemon runs, its --listen and --native are inferred from its add_target lines.
func Defaults(daemon *admin.Status) (*config.Config, error) {
	// Flags are valid only with a disk, so a placeholder is added here and removed below.
	flags := config.Flags{Paths: []string{"null:"}, Size: "1MiB"}
	if daemon != nil {
		for _, text := range daemon.AddTarget {
			if line, err := addtarget.Parse(text); err == nil && line.Native() {
				flags.Native = string(config.On)
			} else if err == nil {
				flags.Listen = append(flags.Listen, line.Dest.String())
			}
		}
	}
	cfg, err := flags.Config()
	if err != nil {
		return nil, err
	}
	cfg.Disks = nil
	return cfg, nil
}
