//go:build guest && rbd

package provision

import (
	"bytes"
	"testing"

	"github.com/srptd/srptd/tests/internal/cephlab"
)

func importDiff(cluster *cephlab.Cluster) applier {
	return func(t *testing.T, all []backup) {
		image := cephlab.Pool + "/" + cluster.Image(t, int64(len(all[0].want)))
		for _, b := range all {
			cluster.RBD(t, "import-diff", b.file, image)
			if !bytes.Equal(cluster.Export(t, image+"@"+b.name), b.want) {
				t.Errorf("rbd has made something else of %s", b.name)
			}
		}
	}
}

func TestCeph(t *testing.T) {
	p, cluster := cephPool(t)
	suite(t, p, importDiff(cluster))
}

func TestCephReadsBackupsOfADirectory(t *testing.T) {
	_, cluster := cephPool(t)
	p := xfsPool(t)
	serve(t, p).backups(t, p, []applier{importDiff(cluster)})
}
