package wire

import "slices"

// ResponseCode is the outcome of a task management function, or of a command
// that never reached the logical unit.
type ResponseCode uint8

// The response codes.
const (
	FunctionComplete    ResponseCode = 0
	InvalidFields       ResponseCode = 2
	FunctionUnsupported ResponseCode = 4
	FunctionFailed      ResponseCode = 5
)

var codeNames = map[ResponseCode]string{
	FunctionComplete:    "function complete",
	InvalidFields:       "the request has invalid fields",
	FunctionUnsupported: "the function is not supported",
	FunctionFailed:      "the function failed",
}

func (c ResponseCode) String() string { return name(codeNames, c, "response code") }

// Residual is a buffer's length minus the length that its command asked to move:
// positive for an underflow and negative for an overflow. Magnitudes above 32
// bits are sent as the largest that fits.
type Residual int64

// ResponseSize is the length of a Response with no code and no sense data.
const ResponseSize = 36

const (
	codeSize = 4

	flagSolicited    = 0x01
	flagCode         = 0x01
	flagSense        = 0x02
	flagOutOverflow  = 0x04
	flagOutUnderflow = 0x08
	flagInOverflow   = 0x10
	flagInUnderflow  = 0x20
)

var errResponseData = &Error{LogoutUnspecified, "the response's code or sense data does not fit its length"}

// Response is SRP_RSP.
type Response struct {
	Tag Tag
	// Credits is the number of credits that the response returns.
	Credits   int32
	Solicited bool
	// Status is the SCSI status. It means nothing if HasCode is set.
	Status  uint8
	HasCode bool
	Code    ResponseCode
	Out, In Residual
	Sense   []byte
}

// Append encodes the response.
func (r *Response) Append(dst []byte) []byte {
	// Every command comes this way, so b is an array, which is cleared and filled without a call or a check.
	dst = slices.Grow(dst, ResponseSize)[:len(dst)+ResponseSize]
	b := (*[ResponseSize]byte)(dst[len(dst)-ResponseSize:])
	*b = [ResponseSize]byte{}
	b[0], b[1], b[19] = byte(TypeResponse), bit(r.Solicited, flagSolicited), r.Status
	be.PutUint32(b[4:], uint32(r.Credits))
	be.PutUint64(b[8:], uint64(r.Tag))
	if r.Out|r.In == 0 && !r.HasCode && len(r.Sense) == 0 {
		return dst
	}
	b[18] = r.Out.put(b[20:], flagOutOverflow, flagOutUnderflow) |
		r.In.put(b[24:], flagInOverflow, flagInUnderflow) |
		bit(r.HasCode, flagCode) | bit(len(r.Sense) > 0, flagSense)
	be.PutUint32(b[28:], uint32(len(r.Sense)))
	if r.HasCode {
		be.PutUint32(b[32:], codeSize)
		dst = append(dst, 0, 0, 0, byte(r.Code))
	}
	return append(dst, r.Sense...)
}

// put writes the count and returns its flag.
func (r Residual) put(field []byte, overflow, underflow byte) byte {
	const most = 1<<32 - 1
	switch {
	case r > 0:
		be.PutUint32(field, uint32(min(r, most)))
		return underflow
	case r < 0:
		be.PutUint32(field, uint32(-max(r, -most)))
		return overflow
	}
	return 0
}

func residual(field []byte, flags, overflow, underflow byte) Residual {
	switch {
	case flags&overflow != 0:
		return -Residual(be.Uint32(field))
	case flags&underflow != 0:
		return Residual(be.Uint32(field))
	}
	return 0
}

// Decode reads a response. After an error the contents of r are undefined.
func (r *Response) Decode(iu []byte) error {
	if err := check(iu, TypeResponse, ResponseSize); err != nil {
		return err
	}
	flags := iu[18]
	*r = Response{
		Tag:       tagOf(iu),
		Credits:   int32(be.Uint32(iu[4:])),
		Solicited: iu[1]&flagSolicited != 0,
		Status:    iu[19],
		HasCode:   flags&flagCode != 0,
		Out:       residual(iu[20:], flags, flagOutOverflow, flagOutUnderflow),
		In:        residual(iu[24:], flags, flagInOverflow, flagInUnderflow),
	}
	rest := iu[ResponseSize:]
	if r.HasCode {
		n := be.Uint32(iu[32:])
		if n < codeSize || uint64(n) > uint64(len(rest)) {
			return errResponseData
		}
		r.Code, rest = ResponseCode(rest[codeSize-1]), rest[n:]
	}
	if n := be.Uint32(iu[28:]); flags&flagSense != 0 && n > 0 {
		if uint64(n) > uint64(len(rest)) {
			return errResponseData
		}
		r.Sense = rest[:n]
	}
	return nil
}
