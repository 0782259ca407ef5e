package scsi

// TableRow is what tests may know of a command.
type TableRow struct {
	Name      string
	Usage     []byte
	HasAction bool
}

// Table lists the commands by operation code, without WRITE ATOMIC, which few stores have.
func Table() []TableRow { return rowsOf(specs) }

// OpticalTable lists those of a CD-ROM drive.
func OpticalTable() []TableRow { return rowsOf(opticalSpecs) }

func rowsOf(table *specIndex) (rows []TableRow) {
	for _, byOpcode := range table {
		for _, c := range byOpcode {
			if c.needs&needAtomic != 0 {
				continue
			}
			rows = append(rows, TableRow{Name: c.name, Usage: c.Usage, HasAction: c.HasAction})
		}
	}
	return rows
}
