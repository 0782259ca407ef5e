package scsi

// TableRow is what tests may know of a command.
type TableRow struct {
	Name      string
	Usage     []byte
	HasAction bool
}

// Table lists the commands by operation code.
func Table() (rows []TableRow) {
	for _, byOpcode := range specs {
		for _, c := range byOpcode {
			rows = append(rows, TableRow{Name: c.name, Usage: c.Usage, HasAction: c.HasAction})
		}
	}
	return rows
}
