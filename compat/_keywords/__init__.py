"""`call`: keywords in the spelling that the installed release takes."""
