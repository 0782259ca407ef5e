package convert

import (
	"os"
	"path/filepath"
	"strings"
)

// sysBlock is where Linux lists block devices.
const sysBlock = "/sys/block"

// writableLoop returns a loop device through which a file can be written, or "". A mount on one takes no lock.
func writableLoop(sysBlock string, file os.FileInfo) string {
	loops, _ := filepath.Glob(sysBlock + "/loop*") // The pattern is valid.
	for _, loop := range loops {
		// One that is not attached has no file.
		path, _ := os.ReadFile(loop + "/loop/backing_file")
		readOnly, _ := os.ReadFile(loop + "/ro")
		if strings.TrimSpace(string(readOnly)) == "1" {
			continue
		}
		if info, err := os.Stat(strings.TrimSuffix(string(path), "\n")); err == nil && os.SameFile(info, file) {
			return "/dev/" + filepath.Base(loop)
		}
	}
	return ""
}
