package probe

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/text"
	"github.com/srptd/srptd/srp"
	"github.com/srptd/srptd/srp/wire"
)

// Report is the output of `srptd probe --json`.
type Report struct {
	// Target is the add_target line that was tried.
	Target    string `json:"target"`
	Profile   string `json:"profile"`
	Initiator string `json:"initiator"`
	Adapter   string `json:"adapter"`
	// Asked is nil if no login was sent.
	Asked    *Terms     `json:"asked"`
	Granted  *Grant     `json:"granted"`
	Rejected *Rejection `json:"rejected"`
	LUNs     []LUN      `json:"luns"`
	Notes    []string   `json:"notes"`
	// Error is empty if the probe succeeded.
	Error string `json:"error"`
}

// Terms are what a login asks for and its response settles.
type Terms struct {
	// ReadDepths are seen from the target, as its status and log show them.
	ReadDepths admin.Depths `json:"read_depths"`
	MaxRequest uint32       `json:"max_request_bytes"`
	Formats    []string     `json:"descriptor_formats"`
	Immediate  bool         `json:"immediate_data"`
}

// Grant is an accepted login.
type Grant struct {
	Terms
	Credits     int    `json:"credits"`
	MaxResponse uint32 `json:"max_response_bytes"`
	// QueueDepth and MaxTransfer are the limits that this kind of host derives from the response.
	QueueDepth  int `json:"queue_depth"`
	MaxTransfer int `json:"max_transfer_bytes"`
}

// Rejection is an SRP_LOGIN_REJ.
type Rejection struct {
	Code   uint32 `json:"code"`
	Reason string `json:"reason"`
	Advice string `json:"advice"`
}

// LUN is a logical unit. Blocks is 0 if its size is not known.
type LUN struct {
	LUN       int    `json:"lun"`
	Vendor    string `json:"vendor"`
	Model     string `json:"model"`
	Serial    string `json:"serial"`
	Blocks    uint64 `json:"blocks"`
	BlockSize int    `json:"block_size"`
	Problem   string `json:"problem"`
}

// termsOf takes depths as the initiator sees them.
func termsOf(depths srp.Depths, maxRequest uint32, formats wire.Formats, immediate bool) Terms {
	terms := Terms{
		ReadDepths: admin.Depths{Incoming: depths.Outgoing, Outgoing: depths.Incoming},
		MaxRequest: maxRequest, Formats: []string{}, Immediate: immediate,
	}
	if formats&wire.FormatsDirect != 0 {
		terms.Formats = append(terms.Formats, "direct")
	}
	if formats&wire.FormatsIndirect != 0 {
		terms.Formats = append(terms.Formats, "indirect")
	}
	return terms
}

// Text lays the report out for a person. It leaves Error to the caller.
func (r *Report) Text() string {
	var out strings.Builder
	table := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	row := func(cells ...string) {
		for i, cell := range cells {
			cells[i] = text.Printable(cell)
		}
		_, _ = fmt.Fprintln(table, strings.Join(cells, "\t")) // A strings.Builder cannot fail.
	}
	row("Target", r.Target)
	if r.Asked != nil {
		row("Initiator", fmt.Sprintf("%s on %s, as %s", r.Initiator, r.Adapter, r.Profile))
		if r.Granted != nil {
			row("Login", "accepted")
		} else if r.Rejected != nil {
			row("Login", "REFUSED: "+r.Rejected.Reason)
			row("", r.Rejected.Advice)
		}
		row()
		r.terms(row)
	}
	if r.Granted != nil {
		row()
		r.luns(row)
	}
	if len(r.Notes) > 0 {
		row()
	}
	for _, note := range r.Notes {
		row(note)
	}
	_ = table.Flush()
	return out.String()
}

func (t *Terms) cells() []string {
	immediate := "no"
	if t.Immediate {
		immediate = "yes"
	}
	return []string{t.ReadDepths.String(), fmt.Sprint(t.MaxRequest, " B"), strings.Join(t.Formats, ", "), immediate}
}

func (r *Report) terms(row func(...string)) {
	granted := []string{"-", "-", "-", "-"}
	if r.Granted != nil {
		granted = r.Granted.cells()
	}
	row("", "ASKED", "GRANTED")
	for i, name := range []string{"READ depth (into/from the target)", "Longest request", "Descriptors", "Immediate data"} {
		row(name, r.Asked.cells()[i], granted[i])
	}
	if g := r.Granted; g != nil {
		row("Longest response", "", fmt.Sprint(g.MaxResponse, " B"))
		row("Credits", "", fmt.Sprintf("%d, for %d commands of up to %s", g.Credits, g.QueueDepth, admin.Bytes(float64(g.MaxTransfer))))
	}
}

func (r *Report) luns(row func(...string)) {
	if len(r.LUNs) == 0 {
		row("No LUN was found.")
		return
	}
	row("LUN", "SIZE", "BLOCK", "VENDOR", "MODEL", "SERIAL")
	for _, lun := range r.LUNs {
		size, block := "-", "-"
		if lun.BlockSize > 0 {
			size, block = admin.Bytes(float64(lun.Blocks)*float64(lun.BlockSize)), strconv.Itoa(lun.BlockSize)
		}
		cells := []string{strconv.Itoa(lun.LUN), size, block, cmp.Or(lun.Vendor, "-"), cmp.Or(lun.Model, "-"), cmp.Or(lun.Serial, "-")}
		if lun.Problem != "" {
			cells = append(cells, lun.Problem)
		}
		row(cells...)
	}
}
