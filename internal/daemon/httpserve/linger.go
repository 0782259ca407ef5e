package httpserve

import (
	"net/http"
	"time"
)

// Linger lets the client of a request pause for any time while it takes the answer, as one that reads
// through a pager does. It then never loses its connection to another, so the caller must bound their number.
func Linger(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Connection", "close")
	if c, ours := r.Context().Value(clientKey{}).(*client); ours {
		c.stopClock()
		c.streaming.Store(true)
		_ = c.SetDeadline(time.Time{}) // It fails only if the client has gone.
	}
}
