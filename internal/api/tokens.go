package api

import (
	"context"
	"time"
)

// Tokens manages who may use the API over TCP. Only the admin socket offers it.
type Tokens interface {
	Tokens(ctx context.Context, by Caller) ([]Token, error)
	CreateToken(ctx context.Context, by Caller, request CreateToken) (TokenOutcome, error)
	// UpdateToken replaces the grant. The token keeps its secret and what it made.
	UpdateToken(ctx context.Context, by Caller, name string, grant Grant) (TokenOutcome, error)
	// RotateToken replaces the secret. The token keeps its grant and what it made.
	RotateToken(ctx context.Context, by Caller, name string) (TokenOutcome, error)
	RevokeToken(ctx context.Context, by Caller, name string) (Outcome, error)
}

// Token is all that is known of a token but its secret.
type Token struct {
	Name string `json:"name"`
	Grant
	Created   time.Time `json:"created"`
	CreatedBy string    `json:"created_by"`
	// Rotated is when its secret was last replaced.
	Rotated time.Time `json:"rotated,omitzero"`
}

// CreateToken has ReadOnly, or else Pools and Quota.
type CreateToken struct {
	Name string `json:"name"`
	Grant
}

// TokenOutcome is the answer to a change of a token.
type TokenOutcome struct {
	Outcome
	Token Token `json:"token"`
	// Secret is only in the answer that made it.
	Secret string `json:"secret,omitempty"`
}
